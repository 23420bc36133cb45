"""Reformatting a steeply oblique scan along the patient's axes, and carrying results back."""

import math
from dataclasses import replace
from itertools import product

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy.ndimage import affine_transform

from medunet_monai.errors import InputError
from medunet_monai.plan import PLANES, Plan
from medunet_monai.preprocessing.axes import Box, SliceAxes, bounding_box
from medunet_monai.preprocessing.suitability import MAX_PLANNED_VOXELS
from medunet_monai.scan import Scan

MAX_TILT = 20  # degrees; training turns slices this far


def needs_reformat(axes: SliceAxes, plan: Plan) -> bool:
    return plan.upright and plan.spacing is not None and axes.tilt > MAX_TILT


def reformat(scan: Scan, plane: str, plan: Plan) -> Scan:
    """The scan on the smallest axis-aligned grid around it, at the plan's pixel size."""
    assert plan.spacing is not None
    spacing = np.insert(plan.spacing, PLANES.index(plane), min(plan.spacing))
    world = _corners(tuple(slice(0, size) for size in scan.voxels.shape[1:]), scan.affine)
    shape = np.ceil(np.ptp(world, axis=0) / spacing - 1e-3).astype(int)
    if math.prod(shape.tolist()) > MAX_PLANNED_VOXELS:
        raise InputError(f"reformatted, it would be {' × '.join(map(str, shape))} voxels, past the limit. Crop it.")
    affine = np.diag([*spacing, 1.0])
    affine[:3, 3] = world.mean(axis=0) - (shape - 1) / 2 * spacing
    upright = replace(scan, voxels=np.empty((len(scan.voxels), *shape), np.float32), affine=affine)
    resample(scan.voxels, scan.affine, upright.voxels, affine, order=1)
    return upright


def carry_back(result: np.ndarray, result_affine: np.ndarray, out: np.ndarray, affine: np.ndarray) -> None:
    """Nearest neighbours into the zeroed `out`, only around what each channel holds."""
    for channel, target in zip(result, out, strict=True):
        if (box := bounding_box(channel)) is None:
            continue
        corners = _corners(box, np.linalg.solve(affine, result_affine))
        low, high = (np.ceil(ends).astype(int).clip(0, target.shape) for ends in (corners.min(0), corners.max(0)))
        if (high > low).all():
            part = target[None, *map(slice, low, high)]
            resample(channel[None], result_affine, part, affine @ from_matvec(np.eye(3), low), order=0)


def _corners(box: Box, affine: np.ndarray) -> np.ndarray:
    """Where the affine takes the outer corners of the box's voxels."""
    return apply_affine(affine, list(product(*((part.start - 0.5, part.stop - 0.5) for part in box))))


def resample(source: np.ndarray, source_affine: np.ndarray, out: np.ndarray, affine: np.ndarray, *, order: int) -> None:
    to_source = np.linalg.solve(source_affine, affine)
    for channel, target in zip(source, out, strict=True):
        affine_transform(
            channel, to_source, output_shape=target.shape, output=target, order=order, mode="grid-constant"
        )
