"""Moves labels between a tilted series' sheared grid and a square one, since ITK opens no sheared NIfTI.

The square grid has the same planes and pixels, and is wider. Each slice moves by whole pixels, so nothing is lost,
and no label lies more than half a pixel from its place.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from medunet_monai.io.geometry import is_sheared
from medunet_monai.io.refusals import MAX_VOXELS

_SAME = 1e-3  # of a voxel


@dataclass(frozen=True, eq=False)
class Grid:
    """Where a file holds a scan's labels."""

    affine: np.ndarray
    shape: tuple[int, ...]
    shifts: np.ndarray | None = None  # (slices, 2): where each of the scan's slices starts, if not at the corner

    def planes(self, volume: np.ndarray, fill: int = 0) -> Iterator[np.ndarray]:
        """Each slice of an (I, J, K) volume as a file stores it, with I running fastest."""
        for index, plane in enumerate(volume.T):
            if self.shifts is None:
                yield np.ascontiguousarray(plane)
                continue
            wider = np.full(self.shape[1::-1], fill, plane.dtype)
            column, row = self.shifts[index]
            wider[row : row + plane.shape[0], column : column + plane.shape[1]] = plane
            yield wider


def square_grid(affine: np.ndarray, shape: Sequence[int]) -> Grid:
    """The square form of a grid whose slices are offset from each other. Any other grid stays as it is."""
    unchanged = Grid(affine, tuple(shape))
    if not is_sheared(affine):
        return unchanged
    in_plane = affine[:3, :2]
    drift = np.linalg.lstsq(in_plane, affine[:3, 2])[0]  # in pixels, from each slice to the next
    exact = np.outer(np.arange(shape[2]), drift)
    start = np.array([_least_rounding(exact[:, axis]) for axis in range(2)])
    shifts = np.round(exact - start).astype(np.int64)
    square = affine.copy()
    square[:3, 2] -= in_plane @ drift
    square[:3, 3] += in_plane @ (start + shifts.min(axis=0))
    shifts -= shifts.min(axis=0)
    wider = (*(shifts.max(axis=0) + shape[:2]).tolist(), shape[2])
    return unchanged if is_sheared(square) or math.prod(wider) > MAX_VOXELS else Grid(square, wider, shifts)


def shear_notes(affine: np.ndarray, shape: Sequence[int]) -> list[str]:
    if square_grid(affine, shape).shifts is not None:
        return ["The grid is sheared, as by a gantry tilt. The label map lies on a square grid that holds it."]
    return ["The grid is sheared. The label map keeps the shear, which ITK does not open."] * is_sheared(affine)


def _least_rounding(offsets: np.ndarray) -> float:
    """The start that keeps all offsets furthest from half a pixel, where readers could round either way."""
    fractions = np.sort(offsets % 1)
    room = np.diff(fractions, append=fractions[0] + 1)
    return float(fractions[room.argmax()] + room.max() / 2) % 1 - 0.5


def across_tilt(array: np.ndarray, own: np.ndarray, target: np.ndarray, shape: Sequence[int]) -> np.ndarray | None:
    """`array`, whose last three axes have the affine `own`, on the grid `target` of that shape.

    None unless one grid is sheared and the other is its square form, in any axis order.
    """
    if is_sheared(own) == is_sheared(target):
        return None
    grids = [(own, array.shape[-3:]), (target, tuple(shape))]
    if not _is_square_form(*(grids if is_sheared(own) else grids[::-1])):
        return None
    from scipy import ndimage  # slow to import, and seldom needed

    moved = np.empty((*array.shape[:-3], *shape), array.dtype)
    for index in np.ndindex(array.shape[:-3]):
        to_own = np.linalg.solve(own, target)
        ndimage.affine_transform(array[index], to_own, output=moved[index], order=0, mode="grid-constant")
    return moved


def _is_square_form(sheared: tuple[np.ndarray, tuple[int, ...]], square: tuple[np.ndarray, tuple[int, ...]]) -> bool:
    """Whether two (affine, shape) have the same planes and pixels, and the second just holds the first."""
    to_square = np.linalg.solve(square[0], sheared[0])[:3]
    corners = np.array([(*corner, 1) for corner in product(*((0, size - 1) for size in sheared[1]))]) @ to_square.T
    spare = np.abs([corners.min(axis=0), corners.max(axis=0) + 1 - square[1]]).max(axis=0)
    steps = np.abs(to_square[:, :3])
    for across, along in product(range(3), repeat=2):
        in_plane = np.delete(np.delete(steps, across, axis=0), along, axis=1)
        if (
            np.allclose(steps[across], np.eye(3)[along], atol=_SAME)
            and any(np.allclose(in_plane, order, atol=_SAME) for order in (np.eye(2), np.eye(2)[::-1]))
            and spare[across] < 0.1
        ):
            drift = np.delete(steps[:, along], across).max() * (sheared[1][along] - 1)
            return bool(drift > 0.1 and spare.max() < 0.5 + _SAME)  # less drift is the rounding of a header
    return False
