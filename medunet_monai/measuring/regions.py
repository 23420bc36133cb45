"""Each class's own voxels: how bright they are, and which of them lie apart from the rest."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from medunet_monai.measuring.extents import Extents, memory_order
from medunet_monai.preprocessing.axes import Box

CELLS = 64  # per axis of a class's box: pieces that lie within a cell of each other count as one
MAX_STRAYS = 32  # of one class


@dataclass(frozen=True)
class Stray:
    """A piece of a class other than its largest."""

    index: int  # the class
    voxel: tuple[int, ...]  # one near its middle
    size: int  # in voxels


class Region:
    """One class that is present, cropped to its box and turned into memory order."""

    def __init__(self, labels: np.ndarray, extents: Extents, index: int) -> None:
        self.index, self._box, self._order = index, extents.box(index), memory_order(labels)
        self._mask = self._crop(labels) == index

    def _crop(self, volume: np.ndarray) -> np.ndarray:
        return volume[self._box].transpose(self._order)

    def values(self, volume: np.ndarray) -> np.ndarray:
        """A copy of the class's voxels in an (I, J, K) image."""
        return self._crop(volume)[self._mask]

    def strays(self) -> list[Stray]:
        """The largest first."""
        steps = [-(-length // CELLS) for length in self._mask.shape]
        numbered, count = ndimage.label(_pooled(self._mask, steps), np.ones((3, 3, 3)))
        if count < 2:
            return []
        boxes = ndimage.find_objects(numbered)
        by_size = np.argsort(-np.bincount(numbered.ravel())[1:], kind="stable")
        return [self._stray(numbered[boxes[n]] == n + 1, boxes[n], steps) for n in by_size[1 : 1 + MAX_STRAYS]]

    def _stray(self, cells: np.ndarray, box: Box, steps: list[int]) -> Stray:
        fine = tuple(slice(part.start * step, part.stop * step) for part, step in zip(box, steps, strict=True))
        mask = self._mask[fine]
        mask = mask & cells[np.ix_(*(np.arange(n) // step for n, step in zip(mask.shape, steps, strict=True)))]
        plane = int(mask.sum(axis=(1, 2)).argmax())
        places = np.argwhere(mask[plane])
        middle = places[np.linalg.norm(places - places.mean(axis=0), axis=1).argmin()]
        ordered = np.add((plane, *middle), [part.start for part in fine])
        voxel = tuple(int(ordered[self._order.index(axis)]) + self._box[axis].start for axis in range(3))
        return Stray(self.index, voxel, int(np.count_nonzero(mask)))


def _pooled(mask: np.ndarray, steps: list[int]) -> np.ndarray:
    """True for each cell that holds any of the mask, so that not even one voxel is missed."""
    for axis, step in enumerate(steps):
        along = np.moveaxis(mask, axis, 0)
        pooled = along[::step].copy(order="K")
        for offset in range(1, step):
            pooled[: len(along[offset::step])] |= along[offset::step]
        mask = np.moveaxis(pooled, 0, axis)
    return mask
