"""Putting one file's voxels in another's axis order, where both describe the same grid."""

from itertools import product
from pathlib import Path

import numpy as np

from medunet_monai.errors import InputError
from medunet_monai.io.labels.values import is_picture
from medunet_monai.io.tilt import across_tilt
from medunet_monai.scan import Format, Scan

TOLERANCE = 0.1  # of a voxel, at the grid's corners: room for rounded headers, and too little to move a label


def on_grid(array: np.ndarray, own: Scan, target: Scan, path: Path) -> np.ndarray:
    """`array`, whose last three axes lie on `own`'s grid, in `target`'s axis order. Nothing is ever resampled."""
    shape = target.voxels.shape[1:]
    if (moved := across_tilt(array, own.affine, target.affine, shape)) is not None:
        return moved
    if is_picture(own) != is_picture(target):
        array = _across_formats(array, target if is_picture(own) else own, path)
    elif not is_picture(own):
        array = _reoriented(array, np.linalg.solve(target.affine, own.affine), shape, path)
    if array.shape[-3:] != shape:
        raise InputError(
            f"{path}: is {_size(array.shape[-3:])}, but its counterpart is {_size(shape)}. Put both on the same grid."
        )
    return array


def _across_formats(array: np.ndarray, scan: Scan, path: Path) -> np.ndarray:
    """Only a single DICOM image says how it looks as a picture: its I runs along a row."""
    if scan.source is None or scan.source.format is not Format.DICOM or array.shape[-1] != 1:
        raise InputError(
            f"{path}: a picture cannot be placed on a volume's grid. Save the image and its label in the same format."
        )
    return array.swapaxes(-3, -2)


def _reoriented(array: np.ndarray, to_target: np.ndarray, shape: tuple[int, ...], path: Path) -> np.ndarray:
    lengths = array.shape[-3:]
    order = np.abs(to_target[:3, :3]).argmax(axis=1)  # the array's axis that runs along each of the target's
    if sorted(order) == [0, 1, 2]:
        flipped = to_target[range(3), order] < 0
        moved = np.moveaxis(array, order - 3, (-3, -2, -1))
        moved = np.flip(moved, tuple(np.flatnonzero(flipped) - 3))
        if moved.shape[-3:] != shape:
            return moved
        corners = np.array(list(product(*((0, length - 1) for length in lengths))))
        expected = np.where(flipped, np.array(shape) - 1 - corners[:, order], corners[:, order])
        error = np.abs(corners @ to_target[:3, :3].T + to_target[:3, 3] - expected).max()
        if error <= TOLERANCE:
            return moved
    raise InputError(
        f"{path}: lies on another grid than its counterpart (origin, spacing or direction). "
        "Resample it onto that grid, or correct its header."
    )


def _size(shape: tuple[int, ...]) -> str:
    return "×".join(map(str, shape[:2] if shape[2] == 1 else shape))
