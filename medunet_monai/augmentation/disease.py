"""Lesions and free fluid, which change how an organ looks but not its outline.

These take body-scaled slices, before any change of contrast.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from medunet_monai.augmentation.painting import (
    PIXELS,
    between,
    blob,
    pixel_places,
    point_in,
    random_organ,
    softened,
    weighted_mean,
)
from medunet_monai.augmentation.random_batch import RandomIntensity, chance, smooth_field, uniform
from medunet_monai.preprocessing.intensity import AIR, BRIGHTEST

_LESION_RADII = (0.15, 0.7)  # of a disc with the organ's area
_FLUID_REACH = 9  # pixels


def _other_grey(image: Tensor, organ: Tensor, least: float, most: float) -> Tensor:
    """Darker or brighter than the organ, by a factor from `least` to `most`."""
    ratio = between(image, least, most) ** torch.where(chance(image, 0.6), -1, 1)
    return (weighted_mean(image, organ) * ratio).clamp(max=BRIGHTEST)


class RandLesiond(RandomIntensity):
    """Draws a mottled mass, or many small ones, inside an organ and up to its edge. They keep the organ's label."""

    def __init__(self, *, prob: float = 0.25) -> None:
        super().__init__(prob=prob)

    def change(self, image: Tensor, label: Tensor) -> Tensor:
        places, organ, size = pixel_places(image), random_organ(label[:, :1]), image.shape[2:]
        radius = between(image, *_LESION_RADII) * (organ.sum(PIXELS, keepdim=True) / math.pi).sqrt()
        offsets = places - point_in(organ, places)
        mass, core = blob(offsets, radius), blob(offsets, radius * uniform(image, 0.3, 0.85))
        scattered = ((smooth_field(image, size, knots=24) - uniform(image, 0.6, 0.9)) * 8).clamp(0, 1)
        mottle = 1 + smooth_field(image, size, knots=40) * uniform(image, 0, 0.3)
        rim_grey, core_grey = (_other_grey(image, organ, 1.15, 2.3) for _ in range(2))
        filling = torch.lerp(rim_grey, core_grey, core * chance(image, 0.4)) * mottle
        return torch.lerp(image, filling, torch.maximum(mass, scattered * chance(image, 0.3)) * softened(organ) * organ)


class RandFluidd(RandomIntensity):
    """Draws an even band of varying width around an organ, as ascites and effusions lie. It stays background."""

    def __init__(self, *, prob: float = 0.12) -> None:
        super().__init__(prob=prob)

    def change(self, image: Tensor, label: Tensor) -> Tensor:
        organ, size = random_organ(label[:, :1]), image.shape[2:]
        nearness, side = organ, 2 * _FLUID_REACH + 1
        for kernel, padding in (((side, 1), (_FLUID_REACH, 0)), ((1, side), (0, _FLUID_REACH))):
            nearness = F.avg_pool2d(nearness, kernel, 1, padding)
        edge = (uniform(image, 0.1, 0.35) + 0.35 * smooth_field(image, size, knots=5)).clamp(min=0.06)
        band = ((nearness - edge) * 20).clamp(0, 1) * (image[:, :1] > AIR / 2)
        grain = 1 + softened(torch.randn_like(band)) * uniform(image, 0, 0.2)
        outside = softened((label[:, :1] == 0).float()) * (label[:, :1] == 0)
        return torch.lerp(image, _other_grey(image, organ, 1.4, 3) * grain, band * outside)
