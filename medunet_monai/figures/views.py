"""Which slices to show, and which way up."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from medunet_monai.measuring.extents import Extents
from medunet_monai.plan import ACQUIRED
from medunet_monai.preprocessing.axes import SliceAxes
from medunet_monai.preprocessing.body import find_body
from medunet_monai.scan import Scan

SIDES = {"sagittal": "APSI", "coronal": "RLSI", "axial": "RLAP"}  # the letters at the left, right, top and bottom
CROP_MARGIN = 2  # body samples


@dataclass(frozen=True, kw_only=True)
class View:
    """A way to look across one voxel axis."""

    axis: int
    rows: int  # the voxel axis that runs down the screen
    columns: int
    directions: tuple[int, int] = (1, 1)  # -1 where rows or columns run against their voxel axis
    plane: str = ""  # empty, like `sides`, where the scan's orientation is unknown
    sides: str = ""

    def cut(self, volume: np.ndarray, index: int, box: tuple[slice, ...]) -> np.ndarray:
        """A slice of (I, J, K) as (rows, columns), without a copy."""
        section = volume.transpose(self.axis, self.rows, self.columns)[index, box[self.rows], box[self.columns]]
        return section[:: self.directions[0], :: self.directions[1]]

    def place(self, voxel: Sequence[int], box: tuple[slice, ...], shape: Sequence[int]) -> tuple[float, float]:
        """Where a voxel falls in a cut, as shares of its width and height."""
        shares = []
        for axis, direction in zip((self.rows, self.columns), self.directions, strict=True):
            start, stop, _ = box[axis].indices(shape[axis])
            share = (voxel[axis] + 0.5 - start) / (stop - start)
            shares.append(share if direction > 0 else 1 - share)
        return shares[1], shares[0]


def own_view(scan: Scan) -> View:
    """Pictures as displayed, and scans in the plane in which they were acquired."""
    return view_in(scan, ACQUIRED) if scan.calibrated else View(axis=2, rows=0, columns=1)


def cross_view(scan: Scan, main: View) -> View:
    coronal = view_in(scan, "coronal")
    return view_in(scan, "axial") if main == coronal else coronal


def view_in(scan: Scan, plane: str) -> View:
    """Radiological: of the slice's two RAS axes, the later runs up the screen and the earlier to its left."""
    axes = SliceAxes.of(scan, plane)
    across, leftward, upward = axes.order
    return View(
        axis=across,
        rows=upward,
        columns=leftward,
        directions=(-axes.signs[2], -axes.signs[1]),
        plane=axes.plane if scan.oriented else "",
        sides=SIDES[axes.plane] if scan.oriented else "",
    )


def choose_slices(extents: Extents, axis: int, count: int) -> list[int]:
    """Up to `count` slices that between them show every class well, small classes as much as large ones."""
    areas = extents.sections[axis]
    areas, positions = areas[areas.any(axis=1)], np.arange(areas.shape[1])
    if not len(areas):
        return sorted({len(positions) * (n + 1) // (count + 1) for n in range(count)})
    quality = np.sqrt(areas / areas.max(axis=1, keepdims=True))
    shown = np.zeros((len(areas), 1))
    apart = np.ones(len(positions))
    reach = np.count_nonzero(areas.any(axis=0)) / count
    chosen = []
    for _ in range(count):
        score = (np.maximum(quality - shown, 0) + 0.25 * quality * apart).sum(axis=0)
        if not score.any():
            break
        chosen.append(int(score.argmax()))
        shown = np.maximum(shown, quality[:, chosen[-1:]])
        apart = np.minimum(apart, np.abs(positions - chosen[-1]) / reach)
    return sorted(chosen)


def crop_box(scan: Scan, extents: Extents) -> tuple[slice, ...]:
    """The body and every label, without the air or padding around them. Pictures stay whole."""
    if not scan.calibrated:
        return (slice(None),) * 3
    body = find_body(scan)
    box = []
    for axis, step in enumerate(body.steps):
        labelled = np.flatnonzero(extents.sections[axis].any(axis=0))
        used = np.concatenate([np.flatnonzero(body.section_areas(axis)) * step, labelled])
        margin = CROP_MARGIN * step
        box.append(slice(max(0, used.min() - margin), used.max() + margin + 1) if used.size else slice(None))
    return tuple(box)
