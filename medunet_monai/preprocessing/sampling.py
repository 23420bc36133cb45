"""Enough of a volume's voxels for its statistics."""

import math

import numpy as np

from medunet_monai.preprocessing.axes import Box, SliceAxes, bounding_box
from medunet_monai.scan import Scan

_SAMPLE_SIZE = 300_000


def sample_grid(shape: tuple[int, ...], count: int = _SAMPLE_SIZE) -> Box:
    """Picks about `count` voxels, evenly spread. Short axes stay whole."""
    long_axes = max(1, sum(size > 64 for size in shape))
    step = max(1, round((math.prod(shape) / count) ** (1 / long_axes)))
    return tuple(slice(None, None, step if size > 64 else 1) for size in shape)


def sample(volume: np.ndarray) -> np.ndarray:
    """An even subset of the voxels, enough for percentiles."""
    return volume[sample_grid(volume.shape)].astype(float).ravel(order="K")


def content_sample(scan: Scan) -> np.ndarray:
    """A sample of the first channel, without any zero padding around it."""
    volume = SliceAxes.of(scan, "axial").view(scan.voxels)[0]
    return sample(volume[bounding_box(volume) or ()])
