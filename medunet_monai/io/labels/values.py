"""The values that a mask stores, before they mean classes.

A value is a grey level or a label number, or `COLOUR` plus 0xRRGGBB for a colour that is not grey.
"""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from medunet_monai.errors import InputError
from medunet_monai.scan import Format, Scan

COLOUR = 1 << 24
_ROUNDING = 1e-3  # labels saved as floats, or through a scale factor, are a little off
_PLACEHOLDER = re.compile(r"(class|value|unused) \d+|colour #[0-9a-f]{6}|foreground")


def numbered(value: int) -> str:
    """The name of a class that has none."""
    return f"class {value}"


def are_unnamed(class_names: Sequence[str]) -> bool:
    """Whether these classes, background first, have only the names that stand in for none."""
    return all(_PLACEHOLDER.fullmatch(name) for name in class_names[1:])


def is_picture(scan: Scan) -> bool:
    return scan.source is not None and scan.source.format is Format.PICTURE


def mask_values(mask: Scan, path: Path) -> np.ndarray:
    """One whole number for each voxel, (I, J, K)."""
    voxels = mask.voxels
    if mask.palette_indices is not None and not voxels.any():
        voxels = mask.palette_indices  # a palette that was never filled in
    if len(voxels) == 3 and is_picture(mask):
        red, green, blue = voxels.astype(np.uint32) >> (8 * voxels.itemsize - 8)
        return np.where((red == green) & (green == blue), red, COLOUR | red << 16 | green << 8 | blue)
    if len(voxels) != 1:
        raise InputError(f"{path}: has {len(voxels)} channels or frames. Save one map of class indices.")
    values = voxels[0]
    if values.dtype == np.uint8:
        return values
    if values.min() < -_ROUNDING or values.max() >= COLOUR:
        raise InputError(f"{path}: holds values from {values.min():g} to {values.max():g}. Number classes from 0.")
    whole = np.empty_like(values, np.min_scalar_type(round(float(values.max()))))
    for page in range(values.shape[2]):
        whole[..., page] = nearest = values[..., page].round() if values.dtype.kind == "f" else values[..., page]
        if values.dtype.kind == "f" and np.abs(nearest - values[..., page]).max() > _ROUNDING:
            raise InputError(f"{path}: holds fractions, not classes. Resample labels by nearest neighbour.")
    return whole


def palette_numbers(mask: Scan, values: np.ndarray) -> dict[int, int]:
    """Each value's place in the mask's palette, where that can be its class: black, if present, must come first."""
    if mask.palette_indices is None:
        return {}
    pairs = distinct(values.astype(np.int64) << 8 | mask.palette_indices[0])
    numbers = {pair >> 8: pair & 255 for pair in pairs}
    return numbers if len(numbers) == len(pairs) and not numbers.get(0) else {}


def distinct(values: np.ndarray) -> list[int]:
    flat = values.ravel(order="K")
    return np.unique(np.append(flat[:1], flat[1:][flat[1:] != flat[:-1]])).tolist()  # masks are long runs


def spelled(value: int) -> str:
    return f"#{value - COLOUR:06x}" if value >= COLOUR else str(value)


def listed(values: Sequence[int], most: int = 8) -> str:
    return ", ".join(map(spelled, values[:most])) + (f" and {len(values) - most} more" if len(values) > most else "")
