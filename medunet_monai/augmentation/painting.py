"""What the transforms that paint on organs share."""

import torch
from torch import Tensor
from torch.nn import functional as F

from medunet_monai.augmentation.random_batch import uniform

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
