"""How much of each class a label map holds, in the unit that the scan supports."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from medunet_monai.figures.views import main_view
from medunet_monai.measuring.extents import Extents
from medunet_monai.measuring.findings import is_volume
from medunet_monai.plan import Plan
from medunet_monai.scan import Scan


def column_names(plan: Plan) -> list[str]:
    """The foreground classes' names; a name that several share gets its class index."""
    uses = Counter(plan.class_names[1:])
    return [f"{name} ({index})" if uses[name] > 1 else name for index, name in enumerate(plan.class_names[1:], 1)]


def class_sizes(scan: Scan, frames: Sequence[Extents], plan: Plan) -> tuple[str, list[dict[str, float]]]:
    """The unit, and for each frame the size of each foreground class."""
    unit, each = _voxel_size(scan, plan)
    names = column_names(plan)
    return unit, [
        {name: _trimmed(count * each) for name, count in zip(names, extents.counts[1:].tolist(), strict=True)}
        for extents in frames
    ]


def _voxel_size(scan: Scan, plan: Plan) -> tuple[str, float]:
    if not scan.calibrated:
        return "pixels", 1
    if is_volume(scan):
        return "mL", scan.voxel_ml
    view = main_view(scan, plan)
    return "mm2", float(np.linalg.norm(np.cross(scan.affine[:3, view.rows], scan.affine[:3, view.columns])))


def _trimmed(size: float) -> float:
    return size if isinstance(size, int) else float(f"{size:.7g}")
