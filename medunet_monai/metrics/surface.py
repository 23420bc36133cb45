"""Distances between the borders of two masks, measured on their own grid."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree


@dataclass(frozen=True)
class BorderDistances:
    """From each border voxel of one mask to the nearest of the other. Infinite where the other has no border."""

    to_reference: np.ndarray
    to_predicted: np.ndarray

    def largest(self) -> float:
        """The Hausdorff distance."""
        return self.percentile(100)

    def percentile(self, percent: float) -> float:
        """The larger of the two directions' percentiles, as MONAI defines it."""
        if not np.isfinite(mean := self.mean()):
            return mean
        return float(max(np.percentile(way, percent) for way in (self.to_reference, self.to_predicted)))

    def mean(self) -> float:
        """The mean over both directions pooled. NaN when neither mask has a border."""
        count = self.to_reference.size + self.to_predicted.size
        return float(self.to_reference.sum() + self.to_predicted.sum()) / count if count else np.nan


def border_distances(
    predicted: np.ndarray, reference: np.ndarray, axes: np.ndarray, *, open_ended: bool = False
) -> BorderDistances:
    """`axes` holds each array axis's step as a column (an affine's upper left), so sheared grids measure truly.

    A border is a mask minus its erosion by face neighbours. With `open_ended`, the outside of the volume counts as
    mask, so an organ that leaves the volume has no border there.
    """
    found, true = (_border(mask, open_ended) @ axes.T for mask in (predicted, reference))
    return BorderDistances(_nearest(found, true), _nearest(true, found))


def _border(mask: np.ndarray, open_ended: bool) -> np.ndarray:
    if not mask.any():
        return np.empty((0, mask.ndim))
    box = _padded_box(mask)
    part = mask[box]
    # An axis of length 1 is no direction: along it, every pixel of a picture would be border.
    flat = part.squeeze(tuple(axis for axis, length in enumerate(mask.shape) if length == 1))
    core = ndimage.binary_erosion(np.atleast_1d(flat), border_value=open_ended).reshape(part.shape)
    return np.argwhere(part & ~core) + np.array([side.start for side in box])


def _padded_box(mask: np.ndarray) -> tuple[slice, ...]:
    axes = range(mask.ndim)
    spans = [np.flatnonzero(mask.any(axis=tuple(other for other in axes if other != axis))) for axis in axes]
    return tuple(slice(max(span[0] - 1, 0), span[-1] + 2) for span in spans)


def _nearest(points: np.ndarray, targets: np.ndarray) -> np.ndarray:
    if not len(targets):
        return np.full(len(points), np.inf)
    return KDTree(targets, leafsize=32, balanced_tree=False).query(points)[0]
