"""Which slices to show, and which way up."""

from dataclasses import dataclass

import numpy as np
from nibabel.orientations import io_orientation

from medunet_monai.measuring.extents import Extents, find_body
from medunet_monai.plan import ACQUIRED, PLANES, Plan
from medunet_monai.scan import Scan

# Radiological display, by the RAS axis that crosses the slice: the RAS axes that run up and to the screen's left,
# and the letters at the left, right, top and bottom.
SCREEN = {0: (2, 1, "APSI"), 1: (2, 0, "RLSI"), 2: (1, 0, "RLAP")}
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


def main_view(scan: Scan, plan: Plan) -> View:
    """Pictures as displayed, a lone slice in its own plane, and volumes in the plane that the network saw."""
    if not scan.calibrated:
        return View(axis=2, rows=0, columns=1)
    views = _anatomical_views(scan)
    flat = [view for view in views if scan.voxels.shape[1 + view.axis] == 1]
    if flat or plan.plane == ACQUIRED:
        return max(reversed(flat or views), key=lambda view: round(scan.spacing[view.axis], 2))
    return views[PLANES.index(plan.plane)]


def cross_view(scan: Scan, main: View) -> View:
    _, coronal, axial = _anatomical_views(scan)
    return axial if main == coronal else coronal


def _anatomical_views(scan: Scan) -> list[View]:
    orientation = io_orientation(scan.affine)
    voxel_axis = [int(axis) for axis in np.argsort(orientation[:, 0])]
    against = [-int(orientation[axis, 1]) for axis in voxel_axis]
    return [
        View(
            axis=voxel_axis[across],
            rows=voxel_axis[up],
            columns=voxel_axis[left],
            directions=(against[up], against[left]),
            plane=PLANES[across] if scan.oriented else "",
            sides=sides if scan.oriented else "",
        )
        for across, (up, left, sides) in SCREEN.items()
    ]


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
