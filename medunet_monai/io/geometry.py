"""Small facts about affines."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from medunet_monai.io.refusals import refusal

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


def is_usable(affine: np.ndarray) -> bool:
    """Finite, of a size that a NIfTI header can hold, and with axes that span space."""
    if not (np.abs(affine) < 1e12).all():
        return False
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    return bool(spacing.min() > 1e-12 and abs(np.linalg.det(affine[:3, :3] / spacing)) > 1e-3)


def check_affine(name: Path | str, affine: np.ndarray) -> None:
    if not is_usable(affine):
        raise refusal(name, "its affine is singular or not finite, so voxels have no position. Convert it again.")


def with_slice_axis(affine: np.ndarray) -> np.ndarray:
    """For a single slice: an affine whose third axis, where it was left empty, is the 1 mm normal."""
    if affine[:3, 2].any() or not np.isfinite(affine).all():
        return affine
    normal = np.cross(affine[:3, 0], affine[:3, 1])
    completed = affine.copy()
    completed[:3, 2] = normal / (np.linalg.norm(normal) or 1)
    return completed


def is_sheared(affine: np.ndarray) -> bool:
    directions = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
    return not np.allclose(directions.T @ directions, np.eye(3), atol=1e-5, rtol=0)


def squared_up(affine: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Remove the shear that rounded header values leave, if no voxel moves by a tenth of the finest spacing."""
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    extent = spacing * shape
    # Weighted so that the long axes, where a turn moves voxels furthest, turn least.
    left, _, right = np.linalg.svd(affine[:3, :3] / spacing * extent**2)
    square = affine.copy()
    square[:3, :3] = left @ right * spacing
    moved = np.linalg.norm((square - affine)[:3, :3], axis=0) @ (np.asarray(shape) - 1)
    if not is_sheared(affine):
        return affine
    if moved < 0.1 * spacing.min():
        return square
    # A true tilt stays, and only the slices' own axes are made square.
    square, first = affine.copy(), affine[:3, 0] / spacing[0]
    square[:3, 1] -= (skew := affine[:3, 1] @ first) * first
    return square if abs(skew) * shape[1] < 0.1 * spacing.min() else affine
