"""How much of each class a label map holds, in the unit that the scan supports."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from medunet_monai.plan import ACQUIRED
from medunet_monai.preprocessing.axes import SliceAxes
from medunet_monai.scan import Scan


def is_volume(scan: Scan) -> bool:
    return scan.calibrated and min(scan.voxels.shape[1:]) > 1


def column_names(class_names: Sequence[str]) -> list[str]:
    """The foreground classes' names; a name that several share gets its class index."""
    uses = Counter(class_names[1:])
    return [f"{name} ({index})" if uses[name] > 1 else name for index, name in enumerate(class_names[1:], 1)]


def voxel_size(scan: Scan) -> tuple[str, float]:
    """The unit, and one voxel's size in it."""
    if not scan.calibrated:
        return "pixels", 1
    if is_volume(scan):
        return "mL", scan.voxel_ml
    _, rows, columns = SliceAxes.of(scan, ACQUIRED).order
    return "mm2", float(np.linalg.norm(np.cross(scan.affine[:3, rows], scan.affine[:3, columns])))


def trimmed(number: float) -> float:
    """Without the digits that only rounding errors fill."""
    return number if isinstance(number, int) else float(f"{number:.7g}")


def rounded(size: float) -> str:
    """A size for a person to read: whole from 100 up, else three digits."""
    return f"{size:,.0f}" if size >= 100 else f"{size:.3g}"
