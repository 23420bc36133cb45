"""Slices at the plan's pixel size."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from medunet_monai.plan import Plan
from medunet_monai.preprocessing.axes import Box, SliceAxes, span
from medunet_monai.preprocessing.intensity import AIR, body_range
from medunet_monai.preprocessing.sampling import sample

_MARGIN_MM = 8
_TABLE_MM = 5  # a CT table's shell is thinner than twice this
_SPECK = 0.02  # rows with less than this share of the fullest row's tissue are noise


def body_box(scaled: np.ndarray, axes: SliceAxes, *, without_table: bool = False) -> Box | None:
    """Slices, rows and columns around the body in a view, on any scale. The margin may reach past the array."""
    levels = np.array([_tissue_level(channel) for channel in scaled], dtype=np.float32)[:, None, None]
    in_plane = np.zeros_like(scaled[0, 0], dtype=np.int32)
    per_slice = np.zeros(scaled.shape[1], dtype=int)
    gaps = [math.ceil(_TABLE_MM / spacing) for spacing in axes.spacing[1:]]
    for index in range(scaled.shape[1]):
        tissue = (scaled[:, index] > levels).any(axis=0)
        per_slice[index] = np.count_nonzero(tissue)
        in_plane += _solid(tissue, gaps) if without_table else tissue
    if not in_plane.any():
        return body_box(scaled, axes) if without_table else None
    box = [span(per_slice > 0)]
    for counts, spacing in zip((in_plane.sum(axis=1), in_plane.sum(axis=0)), axes.spacing[1:], strict=True):
        tight = span(counts > _SPECK * counts.max())
        margin = math.ceil((_MARGIN_MM + without_table * _TABLE_MM) / spacing)
        box.append(slice(tight.start - margin, tight.stop + margin))
    return tuple(box)


def _tissue_level(channel: np.ndarray) -> float:
    air, bright = body_range(sample(channel))
    on_body_scale = abs(air) < 0.02 and abs(bright - 1) < 0.2
    return AIR if on_body_scale else air + AIR * (bright - air)


def _solid(tissue: np.ndarray, gaps: list[int]) -> np.ndarray:
    """The pixels that have tissue `gaps` away on all four sides, which a table's thin shell has not."""
    rows, columns = gaps
    solid = np.zeros_like(tissue)
    solid[rows:-rows] = tissue[rows:-rows] & tissue[: -2 * rows] & tissue[2 * rows :]
    solid[:, columns:-columns] &= tissue[:, : -2 * columns] & tissue[:, 2 * columns :]
    solid[:, :columns] = solid[:, -columns:] = False
    return solid


def working_box(scaled: np.ndarray, axes: SliceAxes, plan: Plan) -> Box | None:
    """The part of a view that is worth showing to the network, if any is."""
    if plan.skip_air:
        return body_box(scaled, axes, without_table="CT" in plan.modalities)
    return tuple(slice(0, size) for size in scaled.shape[1:])


def overlap(box: Box, shape: tuple[int, ...]) -> tuple[Box, Box]:
    """Where a box and an array meet: as indices of the array, and as indices of the box."""
    inside = tuple(slice(max(part.start, 0), min(part.stop, size)) for part, size in zip(box, shape, strict=True))
    return inside, tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(inside, box, strict=True))


def box_shape(box: Box) -> tuple[int, ...]:
    return tuple(part.stop - part.start for part in box)


def cut(view: np.ndarray, slices: np.ndarray, box: Box) -> Tensor:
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
