"""Enough of a volume's voxels for its statistics."""

import numpy as np

from medunet_monai.preprocessing.axes import SliceAxes, bounding_box
from medunet_monai.scan import Scan

_SAMPLE_SIZE = 300_000


def sample(volume: np.ndarray) -> np.ndarray:
    """An even subset of the voxels, enough for percentiles."""
    long_axes = max(1, sum(size > 64 for size in volume.shape))
    step = max(1, round((volume.size / _SAMPLE_SIZE) ** (1 / long_axes)))
    return volume[tuple(slice(None, None, step if size > 64 else 1) for size in volume.shape)].astype(float).ravel()


def content_sample(scan: Scan) -> np.ndarray:
    """A sample of the first channel, without any zero padding around it."""
    volume = SliceAxes.of(scan, "axial").view(scan.voxels)[0]
    return sample(volume[bounding_box(volume) or ()])
