"""Distances between the borders of two masks, measured on their own grid."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from medunet_monai.io.labels.pieces import bounding_box

_ROUNDING = 1e-5  # a step of one 2 mm voxel is within 2 mm, however the header rounds it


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

    def share_within(self, tolerance: float) -> float:
        """Surface Dice: the share of both borders that lies this near the other. NaN when neither mask has a border."""
        both = np.concatenate([self.to_reference, self.to_predicted])
        return float(np.mean(both <= tolerance * (1 + _ROUNDING))) if both.size else np.nan

    def mean(self) -> float:
        """The mean over both directions pooled. NaN when neither mask has a border."""
        count = self.to_reference.size + self.to_predicted.size
        return float(self.to_reference.sum() + self.to_predicted.sum()) / count if count else np.nan


def border_distances(
    predicted: np.ndarray,
    reference: np.ndarray,
    axes: np.ndarray,
    *,
    open_ended: bool = False,
    unknown: np.ndarray | None = None,
) -> BorderDistances:
    """`axes` holds each array axis's step as a column (an affine's upper left), so sheared grids measure truly.

    A border is a mask minus its erosion by face neighbours. With `open_ended`, the outside of the volume counts as
    mask, so an organ that leaves the volume has no border there. Nor has it one against `unknown` voxels.
    """
    found, true = (_border(mask, open_ended, unknown) @ axes.T for mask in (predicted, reference))
    return BorderDistances(_nearest(found, true), _nearest(true, found))


def padded_box(mask: np.ndarray) -> tuple[slice, ...] | None:
    """The box around a mask and its neighbours, which is all that its border depends on."""
    box = bounding_box(mask)
    return box and tuple(slice(max(side.start - 1, 0), side.stop + 1) for side in box)


def _border(mask: np.ndarray, open_ended: bool, unknown: np.ndarray | None) -> np.ndarray:
    if not (box := padded_box(mask)):
        return np.empty((0, mask.ndim))
    part = mask[box]
    solid = part if unknown is None else part | unknown[box]
    # An axis of length 1 is no direction: along it, every pixel of a picture would be border.
    flat = solid.squeeze(tuple(axis for axis, length in enumerate(mask.shape) if length == 1))
    core = ndimage.binary_erosion(np.atleast_1d(flat), border_value=open_ended).reshape(part.shape)
    return np.argwhere(part & ~core) + np.array([side.start for side in box])


def _nearest(points: np.ndarray, targets: np.ndarray) -> np.ndarray:
    if not len(targets):
        return np.full(len(points), np.inf)
    return KDTree(targets, leafsize=32, balanced_tree=False).query(points)[0]
