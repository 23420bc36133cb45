"""Augmentation works on whole batches, on the training device, with one draw per sample.

A batch holds "image" (B, slices × channels, H, W) and "label" (B, slices, H, W), where the first slice is the one to
segment and the rest are its neighbours. A label of −1 is unknown. "plane" (B), if present, indexes `plan.PLANES`.
Draws come from torch's generator, and nothing waits for the device.
"""

import math

import torch
from monai.transforms import Transform
from torch import Tensor
from torch.nn import functional as F

Batch = dict[str, Tensor]


def uniform(like: Tensor, low: float, high: float, *shape: int) -> Tensor:
    """One value per sample that broadcasts over `like`, or `shape` values per sample."""
    return torch.empty(len(like), *(shape or (1, 1, 1)), device=like.device).uniform_(low, high)


def log_uniform(like: Tensor, largest: float, *shape: int) -> Tensor:
    """Factors from 1/largest to largest."""
    return uniform(like, -math.log(largest), math.log(largest), *shape).exp()


def chance(like: Tensor, prob: float, *shape: int) -> Tensor:
    return uniform(like, 0, 1, *shape) < prob


def smooth_field(like: Tensor, size: tuple[int, ...], *, knots: int, channels: int = 1) -> Tensor:
    """Slowly varying values of about −1 to 1."""
    return F.interpolate(uniform(like, -1, 1, channels, knots, knots), size=size, mode="bicubic", align_corners=True)


def check_prob(value: float, name: str = "prob") -> float:
    if not 0 <= value <= 1:
        raise ValueError(f"{name} must be from 0 to 1, not {value}.")
    return value


class BatchTransform(Transform):
    """On a GPU it launches the same kernels for every batch, so a CUDA graph can replay it."""


class RandomIntensity(BatchTransform):
    """Changes the images of a share `prob` of the samples."""

    def __init__(self, *, prob: float) -> None:
        self.prob = check_prob(prob)

    def change(self, image: Tensor, label: Tensor) -> Tensor:
        raise NotImplementedError

    def __call__(self, data: Batch) -> Batch:
        image, label = data["image"], data["label"]
        chosen = chance(image, self.prob)
        if not image.is_cpu:  # picking samples out would wait for the device
            return {**data, "image": torch.where(chosen, self.change(image, label), image)}
        if (samples := chosen.flatten()).any():
            image = image.index_put((samples,), self.change(image[samples], label[samples]))
        return {**data, "image": image}
