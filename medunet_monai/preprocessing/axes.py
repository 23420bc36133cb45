"""Seeing any stored volume as slices in one fixed orientation, without copying it."""

from dataclasses import dataclass
from itertools import permutations
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from medunet_monai.plan import ACQUIRED, PLANES
from medunet_monai.scan import Scan

Box = tuple[slice, ...]
_SAMPLE_STEP = 8


@dataclass(frozen=True)
class SliceAxes:
    """Which stored axis is the slices', the rows' and the columns', and which run against RAS."""

    order: tuple[int, ...]
    signs: tuple[int, ...]
    spacing: tuple[float, ...]  # in that order
    plane: str
    tilt: float  # the largest angle, in degrees, between a stored axis and its RAS axis

    @classmethod
    def of(cls, scan: Scan, plane: str) -> Self:
        if not scan.calibrated:
            return cls((2, 0, 1), (1, 1, 1), (1.0, 1.0, 1.0), "axial", 0.0)
        cosines = scan.affine[:3, :3] / scan.spacing
        # The second key settles exact diagonals by the directions alone, so that storage order never matters.
        closeness = np.abs(cosines).round(5)
        stored = max(permutations(range(3)), key=lambda p: (closeness[range(3), p].sum().round(5), _tie(cosines, p)))
        if plane == ACQUIRED:
            # A lone slice is the coarsest axis whatever its thickness; even voxels count as axial.
            sizes = np.where(np.array(scan.voxels.shape[1:]) == 1, np.inf, scan.spacing)[list(stored)]
            plane = PLANES[int(np.argmax(sizes * (1, 1, 1.25)))]
        across = PLANES.index(plane)
        world = [across, *(axis for axis in range(3) if axis != across)]
        order = [stored[axis] for axis in world]
        along = cosines[world, order]
        return cls(
            order=tuple(order),
            signs=tuple(1 if value >= 0 else -1 for value in along),
            spacing=tuple(float(f"{size:.5g}") for size in scan.spacing[order]),  # headers round differently
            plane=plane,
            tilt=float(np.degrees(np.arccos(min(np.abs(along).min(), 1)))),
        )

    @classmethod
    def as_stored(cls, scan: Scan) -> Self:
        """The axes that leave an array as it is."""
        return cls((0, 1, 2), (1, 1, 1), tuple(scan.spacing), ACQUIRED, 0.0)

    def view(self, array: np.ndarray) -> np.ndarray:
        """(channels, I, J, K) as (channels, slices, rows, columns). Writing to the view writes to the array."""
        turned = array.transpose(0, *(axis + 1 for axis in self.order))
        return turned[:, :: self.signs[0], :: self.signs[1], :: self.signs[2]]


def _tie(cosines: np.ndarray, stored: tuple[int, ...]) -> list[float]:
    columns = cosines[:, stored] * np.sign(cosines[range(3), stored])
    return list(columns.round(5).ravel())


def bounding_box(volume: np.ndarray) -> Box | None:
    """The smallest box around the non-zero voxels of a 3D array. Only what lies outside a sample's box is searched."""
    sampled, box = volume[::_SAMPLE_STEP, ::_SAMPLE_STEP, ::_SAMPLE_STEP], [slice(None)] * 3
    for axis in np.argsort([-abs(stride) for stride in volume.strides]):
        hits = np.zeros(volume.shape[axis], dtype=bool)
        hits[::_SAMPLE_STEP] = np.moveaxis(sampled, axis, 0).any(axis=(1, 2))
        known, sections = span(hits) if hits.any() else slice(0, 0), np.moveaxis(volume[*box], axis, 0)
        for outside in (slice(known.start), slice(known.stop, None)):
            hits[outside] = sections[outside].any(axis=(1, 2))
        if not hits.any():
            return None
        box[axis] = span(hits)
    return tuple(box)


def span(hits: ArrayLike) -> slice:
    found = np.flatnonzero(hits)
    return slice(int(found[0]), int(found[-1]) + 1)
