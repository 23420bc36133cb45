"""Where each class lies and where the body lies, measured without volume-sized temporaries."""

from dataclasses import dataclass

import numpy as np

from medunet_monai.scan import Scan

SLAB_VOXELS = 2**19
BODY_SAMPLES = 48  # per axis
AIR_HU = -1000


@dataclass(frozen=True, eq=False)
class Extents:
    """`sections[axis][c, n]` counts the voxels of foreground class c in slice n across that axis."""

    sections: tuple[np.ndarray, ...]

    @property
    def counts(self) -> np.ndarray:
        return self.sections[0].sum(axis=1)

    def centre(self, index: int) -> np.ndarray:
        """The centroid, in voxels, of a class that is present."""
        return np.array([np.average(np.arange(s.shape[1]), weights=s[index]) for s in self.sections])


def measure(labels: np.ndarray, classes: int) -> Extents:
    """One pass over (I, J, K) labels, a slab at a time in the order they lie in memory."""
    order = sorted(range(3), key=lambda axis: (labels.shape[axis] == 1, -abs(labels.strides[axis])))
    ordered = labels.transpose(order)
    sections = [np.zeros((classes, length), np.int64) for length in ordered.shape]
    step = max(1, SLAB_VOXELS // ordered[0].size)
    for start in range(0, len(ordered), step):
        slab = np.ascontiguousarray(ordered[start : start + step])
        found = np.flatnonzero(slab != 0)
        values = slab.ravel()[found].astype(np.int64)
        totals = (sections[0][:, start : start + step], *sections[1:])
        for total, positions in zip(totals, np.unravel_index(found, slab.shape), strict=True):
            total += np.bincount(values * total.shape[1] + positions, minlength=total.size).reshape(total.shape)
    return Extents(tuple(sections[order.index(axis)] for axis in range(3)))


@dataclass(frozen=True, eq=False)
class Body:
    """What is brighter than air, on a coarse grid."""

    mask: np.ndarray
    steps: np.ndarray  # voxels between two samples, per axis

    def section_areas(self, axis: int) -> np.ndarray:
        return np.moveaxis(self.mask, axis, 0).sum(axis=(1, 2))


def find_body(scan: Scan) -> Body:
    steps = -(-np.array(scan.voxels.shape[1:]) // BODY_SAMPLES)
    sample = scan.voxels[0, :: steps[0], :: steps[1], :: steps[2]].astype(np.float64)
    air = float(np.percentile(sample, 1))
    if scan.modality == "CT":
        air = max(air, AIR_HU)  # scanners pad the corners with values far below air
    above = sample[sample > air]
    bright = np.percentile(above, 95) if above.size else air
    return Body(sample > air + 0.1 * (bright - air), steps)
