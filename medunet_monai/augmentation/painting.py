"""What the transforms that paint on organs share."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from medunet_monai.augmentation.random_batch import log_uniform, smooth_field, uniform

PIXELS = (2, 3)
CLASSES = 256  # classes past this many share their draws


def softened(maps: Tensor) -> Tensor:
    return F.avg_pool2d(maps, 3, 1, 1, count_include_pad=False)


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum(PIXELS, keepdim=True) / (weights.sum(PIXELS, keepdim=True) + 1e-12)


def random_organ(label: Tensor, *, largest: float = 1) -> Tensor:
    """Per sample, the mask of one class that covers at most that share of the first slice. Empty if there is none."""
    pixels = label[:, 0].flatten(1)
    bins = pixels % CLASSES
    tickets = uniform(label, 0.1, 1, CLASSES)
    areas = torch.zeros_like(tickets).scatter_add_(1, bins, torch.ones_like(bins, dtype=tickets.dtype))
    drawn = (tickets * (areas <= largest * pixels.shape[1])).gather(1, bins) * (pixels > 0)
    best, place = drawn.max(1, keepdim=True)
    return ((label == pixels.gather(1, place)[:, :, None, None]) & (best > 0)[:, :, None, None]).float()


def pixel_places(image: Tensor) -> Tensor:
    """(1, 2, rows, columns): each pixel's row and column."""
    rows, columns = (torch.arange(size, device=image.device, dtype=image.dtype) for size in image.shape[2:])
    return torch.stack(torch.meshgrid(rows, columns, indexing="ij"))[None]


def between(like: Tensor, low: float, high: float) -> Tensor:
    """One value per sample, evenly spread on a logarithmic scale."""
    return uniform(like, math.log(low), math.log(high)).exp()


def point_in(mask: Tensor, places: Tensor) -> Tensor:
    index = (mask * torch.rand_like(mask)).flatten(1).argmax(1)
    return places.flatten(2)[0].T[index][:, :, None, None]


def blob(offsets: Tensor, radius: Tensor) -> Tensor:
    """1 inside a slightly stretched and dented circle, fading to 0 as the wall runs through the slice."""
    stretch = log_uniform(radius, 1.2)
    distance = torch.hypot(offsets[:, :1] * stretch, offsets[:, 1:] / stretch)
    dents = smooth_field(radius, offsets.shape[2:], knots=12) * uniform(radius, 0, 0.15)
    return ((radius * (1 + dents) - distance) / uniform(radius, 1, 3) + 0.5).clamp(0, 1)
