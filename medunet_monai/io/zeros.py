"""Volume-sized arrays that cost only what is written to them."""

import math
import mmap
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike


def lazy_zeros(shape: Sequence[int], dtype: DTypeLike) -> np.ndarray:
    """As `np.zeros`, in small pages.

    NumPy asks for huge pages. One written voxel then takes 2 MB, and on a virtual machine fresh huge pages can take
    longer than unzipping what fills them.
    """
    size = math.prod(shape) * np.dtype(dtype).itemsize
    try:
        pages = mmap.mmap(-1, max(size, 1), access=mmap.ACCESS_COPY)
    except OSError as error:
        raise MemoryError(f"{size} bytes cannot be had") from error
    return np.ndarray(shape, dtype, pages)


def lazy_zeros_like(array: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """Its axes lie in memory in the same order as the array's."""
    order = np.argsort([-abs(stride) for stride in array.strides], kind="stable")
    return lazy_zeros([array.shape[axis] for axis in order], dtype).transpose(np.argsort(order))
