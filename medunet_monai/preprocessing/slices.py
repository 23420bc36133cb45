"""Slices at the plan's pixel size."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from medunet_monai.plan import Plan
from medunet_monai.preprocessing.axes import Box, SliceAxes
from medunet_monai.preprocessing.intensity import View


def overlap(box: Box, shape: tuple[int, ...]) -> tuple[Box, Box]:
    """Where a box and an array meet: as indices of the array, and as indices of the box."""
    inside = tuple(slice(max(part.start, 0), min(part.stop, size)) for part, size in zip(box, shape, strict=True))
    return inside, tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(inside, box, strict=True))


def box_shape(box: Box) -> tuple[int, ...]:
    return tuple(part.stop - part.start for part in box)


def cut(view: View, slices: np.ndarray, box: Box) -> Tensor:
    """The box's rows and columns of some slices, as (slices, channels, rows, columns), zero outside the view."""
    inside, place = overlap(box[1:], view.shape[2:])
    result = np.zeros((len(slices), view.shape[0], *box_shape(box[1:])), dtype=np.float32)
    for target, index in zip(result, slices, strict=True):
        target[:, place[0], place[1]] = view[:, index, inside[0], inside[1]]
    return torch.from_numpy(result)


def planned_size(size: tuple[int, ...], axes: SliceAxes, plan: Plan, zoom: float = 1.0) -> tuple[int, int]:
    """How many rows and columns a slice of `size` has at the plan's pixel size."""
    if plan.spacing:
        factors = [have / want for have, want in zip(axes.spacing[1:], plan.spacing, strict=True)]
    else:
        factors = [plan.longest_side / max(size) if plan.longest_side else 1.0] * 2
    return max(1, round(size[0] * factors[0] * zoom)), max(1, round(size[1] * factors[1] * zoom))


def resize(slices: Tensor, size: tuple[int, ...]) -> Tensor:
    """Edges map to edges, so resizing there and back shifts nothing."""
    if slices.shape[2:] == size:
        return slices
    shrinks = size[0] < 0.7 * slices.shape[2] or size[1] < 0.7 * slices.shape[3]
    return F.interpolate(slices, size=size, mode="bilinear", align_corners=False, antialias=shrinks)


def with_neighbours(slices: np.ndarray, first: int, last: int, slice_spacing: float, plan: Plan) -> np.ndarray:
    """For each slice, its own index and then those nearest to the plan's offsets, stopping at the ends."""
    steps = [0, *(round(offset / slice_spacing) for offset in plan.context_mm)]
    return np.clip(slices[:, None] + steps, first, last)
