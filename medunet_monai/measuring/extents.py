"""Where each class lies, measured without volume-sized temporaries."""

from dataclasses import dataclass

import numpy as np

from medunet_monai.preprocessing.axes import Box, span

SLAB_VOXELS = 2**20


@dataclass(frozen=True, eq=False)
class Extents:
    """`sections[axis][c, n]` counts the voxels of foreground class c in slice n across that axis."""

    sections: tuple[np.ndarray, ...]

    @property
    def counts(self) -> np.ndarray:
        return self.sections[0].sum(axis=1)

    def centre(self, index: int) -> np.ndarray:
        """The centroid, in voxels, of a class that is present."""
        return np.array([np.average(np.arange(s.shape[1]), weights=s[index]) for s in self.sections])

    def box(self, index: int) -> Box:
        """The smallest box around a class that is present."""
        return tuple(span(areas[index]) for areas in self.sections)


def memory_order(volume: np.ndarray) -> list[int]:
    """The axes of an (I, J, K) array from slowest to fastest. NumPy is several times quicker along that order."""
    return sorted(range(3), key=lambda axis: (volume.shape[axis] > 1, -abs(volume.strides[axis])))


def find_extents(labels: np.ndarray, classes: int) -> Extents:
    """One pass over (I, J, K) labels. It counts runs of equal voxels, which are far fewer than the voxels."""
    order = memory_order(labels)
    ordered = labels.transpose(order)
    depth, height, width = ordered.shape
    planes, rows, column_steps = (np.zeros((classes, length), np.int64) for length in (depth, height, width + 1))
    step = max(1, SLAB_VOXELS // (height * width))
    for start in range(0, depth, step):
        values, (plane, row, column), lengths = _runs(np.ascontiguousarray(ordered[start : start + step]))
        np.add.at(planes, (values, start + plane), lengths)
        np.add.at(rows, (values, row), lengths)
        np.add.at(column_steps, (values, column), 1)
        np.add.at(column_steps, (values, column + lengths), -1)
    sections = (planes, rows, column_steps.cumsum(axis=1)[:, :-1])
    return Extents(tuple(sections[order.index(axis)] for axis in range(3)))


def _runs(slab: np.ndarray) -> tuple[np.ndarray, tuple[np.ndarray, ...], np.ndarray]:
    """The class, first voxel and length of each foreground run along the last axis."""
    flat = slab.ravel()
    begins = np.empty(flat.size, bool)
    np.not_equal(flat[1:], flat[:-1], out=begins[1:])
    begins[:: slab.shape[2]] = True
    starts = np.flatnonzero(begins)
    values = flat[starts]
    kept = values != 0
    return values[kept], np.unravel_index(starts[kept], slab.shape), np.diff(starts, append=flat.size)[kept]
