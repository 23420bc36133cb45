"""Which planes a scan can be cut in, and which of a plan's planes suits it best."""

from medunet_monai.plan import ACQUIRED, Plan
from medunet_monai.preprocessing.axes import SliceAxes
from medunet_monai.scan import Scan

MAX_COARSENESS = 6  # times the plan's pixel size
_UNNOTICED_COARSENESS = 1.6
_ENOUGH_OF_A_WINDOW = 0.6  # a slab's cross-sections are strips, which show too little anatomy
_CLEARLY_BETTER = 1.15  # what another plane must be, to displace the preferred one
_FEWEST_SLICES_TO_REFORMAT = 8


def best_plane(scan: Scan, plan: Plan) -> str:
    """The first of the plan's planes in which the scan's slices are fine and broad enough, or else the least bad."""
    if not plan.other_planes or not plan.spacing or not scan.calibrated:
        return plan.plane
    broad_mm = _ENOUGH_OF_A_WINDOW * min(plan.window) * min(plan.spacing)

    def shortfall(plane: str) -> float:
        axes = SliceAxes.of(scan, plane)
        narrowest = min(size * mm for size, mm in zip(_slice_shape(scan, axes), axes.spacing[1:], strict=True))
        return max(1, coarseness(axes, plan) / _UNNOTICED_COARSENESS) * max(1, broad_mm / narrowest)

    return min(plan.planes, key=lambda plane: shortfall(plane) * (1 if plane == plan.plane else _CLEARLY_BETTER))


def best_axes(scan: Scan, plan: Plan) -> SliceAxes:
    return SliceAxes.of(scan, best_plane(scan, plan))


def can_be_cut(scan: Scan, plane: str, plan: Plan) -> bool:
    """Whether the scan's slices in `plane` are worth learning from. Those in its own plane always are."""
    axes = SliceAxes.of(scan, plane)
    if not scan.calibrated:
        return plane == plan.plane
    if axes.plane == SliceAxes.of(scan, ACQUIRED).plane:
        return True
    return min(_slice_shape(scan, axes)) >= _FEWEST_SLICES_TO_REFORMAT and coarseness(axes, plan) <= MAX_COARSENESS


def coarseness(axes: SliceAxes, plan: Plan) -> float:
    """How many of the plan's pixels one of the slice's spans, along its coarser side."""
    wanted = plan.spacing or (min(axes.spacing),) * 2
    return max(have / want for have, want in zip(axes.spacing[1:], wanted, strict=True))


def _slice_shape(scan: Scan, axes: SliceAxes) -> tuple[int, ...]:
    return axes.view(scan.voxels).shape[2:]
