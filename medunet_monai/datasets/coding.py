"""From the values that masks store to class indices.

A value is a grey level or a label number, or `COLOUR` plus 0xRRGGBB for a colour that is not grey.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from medunet_monai.errors import DatasetError
from medunet_monai.scan import Format, Scan

COLOUR = 1 << 24
WHITES = frozenset({1, 255, 65535})  # how 1-bit, 8-bit and 16-bit masks say "foreground"
MAX_CLASSES = 1 << 16
SMALL_VALUES = 32  # values below this are always taken as class indices
_ROUNDING = 1e-3  # labels saved as floats, or through a scale factor, are a little off


@dataclass(frozen=True)
class Coding:
    class_names: tuple[str, ...]
    index_of: Mapping[int, int]
    any_foreground: bool = False  # a mask's only non-zero value is class 1, whatever it is
    ignored: frozenset[int] = frozenset()  # values that say "not labelled here"

    @classmethod
    def binary(cls, foreground: str, background: str = "background") -> Self:
        return cls((background, foreground), {0: 0, 1: 1}, any_foreground=True)

    @classmethod
    def indices(cls, class_names: Sequence[str]) -> Self:
        return cls(tuple(class_names), {index: index for index in range(len(class_names))})

    @classmethod
    def named(cls, names: Mapping[int, str]) -> Self:
        """Values that look like class indices stay so, gaps included. Others are numbered in the given order."""
        if not look_like_indices(names):
            return cls(tuple(names.values()), {value: index for index, value in enumerate(names)})
        gaps = [f"unused {index}" if index else "background" for index in range(max(names) + 1)]
        return cls(tuple(names.get(index, gap) for index, gap in enumerate(gaps)), {value: value for value in names})

    def decode(self, mask: Scan, path: Path) -> np.ndarray:
        """The mask's class indices, on its own grid."""
        return self.decode_known(mask, path)[0]

    def decode_known(self, mask: Scan, path: Path) -> tuple[np.ndarray, np.ndarray | None]:
        """The class indices, and where they count if the mask has ignored values. The indices are 0 there."""
        values = mask_values(mask, path)
        present = distinct(values)
        if ignored := sorted(self.ignored.intersection(present)):
            known = ~np.isin(values, ignored)
            background = next(value for value, index in self.index_of.items() if not index)
            values = np.where(known, values, background)
            return self._indices(mask, values, distinct(values), path), known
        return self._indices(mask, values, present, path), None

    def _indices(self, mask: Scan, values: np.ndarray, present: list[int], path: Path) -> np.ndarray:
        index_of = self._table(present, picture=is_picture(mask))
        if present[-1] >= COLOUR and not set(present) <= set(index_of) and max(index_of) < COLOUR:
            # Classes are declared by number, and a palette gives those numbers their colours.
            by_colour = palette_numbers(mask, values)
            index_of = {colour: index_of[number] for colour, number in by_colour.items() if number in index_of}
        if unknown := [value for value in present if value not in index_of]:
            expected = "0 and one other value" if self.any_foreground else listed(sorted(self.index_of))
            raise DatasetError(
                f"{path}: holds {listed(unknown)}, outside the set's classes ({expected}). "
                "Correct the mask, or declare the class."
            )
        table = np.zeros(present[-1] + 1, np.min_scalar_type(len(self.class_names) - 1))
        table[present] = [index_of[value] for value in present]
        return table[values]

    def _table(self, present: list[int], *, picture: bool) -> Mapping[int, int]:
        foreground = [value for value in present if value]
        if len(foreground) == 1 and len(self.class_names) == 2 and self.index_of.get(0) == 0:
            white = picture and foreground[0] in WHITES and not WHITES.isdisjoint(self.index_of)
            if white or self.any_foreground:
                return {0: 0, foreground[0]: 1}
        return self.index_of


def look_like_indices(values: Collection[int]) -> bool:
    return max(values) < max(SMALL_VALUES, 2 * len(values))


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
        raise DatasetError(f"{path}: has {len(voxels)} channels or frames. Save one map of class indices.")
    values = voxels[0]
    if values.min() < -_ROUNDING or values.max() >= COLOUR:
        raise DatasetError(f"{path}: holds values from {values.min():g} to {values.max():g}. Number classes from 0.")
    whole = np.empty_like(values, np.min_scalar_type(round(float(values.max()))))
    for page in range(values.shape[2]):
        whole[..., page] = nearest = values[..., page].round() if values.dtype.kind == "f" else values[..., page]
        if values.dtype.kind == "f" and np.abs(nearest - values[..., page]).max() > _ROUNDING:
            raise DatasetError(f"{path}: holds fractions, not classes. Resample labels by nearest neighbour.")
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
