"""From the values that masks store to class indices."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from medunet_monai.errors import DatasetError
from medunet_monai.io.labels.values import COLOUR, distinct, is_picture, listed, mask_values, palette_numbers
from medunet_monai.scan import Scan

WHITES = frozenset({1, 255, 65535})  # how 1-bit, 8-bit and 16-bit masks say "foreground"
MAX_CLASSES = 1 << 16
SMALL_VALUES = 32  # values below this are always taken as class indices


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
        places = {name: index for index, name in enumerate(dict.fromkeys(names.values()))}
        if not look_like_indices(names) or len(places) < len(names):
            return cls(tuple(places), {value: places[name] for value, name in names.items()})
        gaps = [f"unused {index}" if index else "background" for index in range(max(names) + 1)]
        return cls(tuple(names.get(index, gap) for index, gap in enumerate(gaps)), {value: value for value in names})

    @property
    def values(self) -> tuple[int, ...]:
        """Each class's number in the files, where every class has exactly one."""
        by_index = {index: value for value, index in self.index_of.items()}
        if self.any_foreground or len(by_index) < len(self.index_of) or max(self.index_of) >= COLOUR:
            return ()
        return tuple(by_index.get(index, index) for index in range(len(self.class_names)))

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
