"""Contrasts that the training scans do not have, so that a network learns shapes instead of one protocol's greys.

These take body-scaled images, and leave air dark.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from medunet_monai.augmentation.painting import CLASSES, softened
from medunet_monai.augmentation.random_batch import RandomIntensity, chance, log_uniform, smooth_field, uniform
from medunet_monai.preprocessing.intensity import AIR, BRIGHTEST


def _tissue(image: Tensor) -> Tensor:
    """1 in tissue, falling to 0 in air."""
    return (image / AIR).clamp(0, 1)


def _blend(image: Tensor, changed: Tensor) -> Tensor:
    return torch.lerp(image, changed * _tissue(image), uniform(image, 0.3, 1.3).clamp(max=1))


def _through_random_curve(image: Tensor, knots: int) -> Tensor:
    levels = uniform(image, 0, 1, knots + 1)
    low, high = levels.aminmax(dim=1, keepdim=True)
    levels = torch.lerp(
        uniform(image, 0.03, 0.25, 1), uniform(image, 0.8, 1.1, 1), (levels - low) / (high - low + 1e-6)
    )
    position = (image * uniform(image, 0.4 * knots, knots)).flatten(1).clamp(0, knots - 1e-3)
    index = position.long()
    return torch.lerp(levels.gather(1, index), levels.gather(1, index + 1), position - index).view(image.shape)


class RandIntensityCurved(RandomIntensity):
    """Maps intensities through random broken lines, which include inversions and fat-only and water-only looks.

    Two curves share some slices, so that tissues of one grey can part.
    """

    def __init__(self, *, prob: float = 0.5, knots: int = 5) -> None:
        super().__init__(prob=prob)
        self.knots = knots

    def change(self, image: Tensor, label: Tensor) -> Tensor:
        share = (smooth_field(image, image.shape[2:], knots=5) * 2).clamp(0, 1) * chance(image, 0.3)
        first, second = (_through_random_curve(image, self.knots) for _ in range(2))
        return _blend(image, torch.lerp(first, second, share))


class RandTissueIntensityd(RandomIntensity):
    """Gives each class a brightness of its own, as contrast agents, fat and iron do."""

    def __init__(self, *, prob: float = 0.5, gain: float = 1.8, shift: float = 0.3) -> None:
        super().__init__(prob=prob)
        self.gain, self.shift = gain, shift

    def change(self, image: Tensor, label: Tensor) -> Tensor:
        def painted(per_class: Tensor) -> Tensor:
            # Soft edges, or the outline itself would give the answer away.
            sharp = per_class.gather(1, label.flatten(1).clamp(min=0) % CLASSES).view(label.shape)
            return softened(sharp).repeat_interleave(channels, dim=1)

        channels = image.shape[1] // label.shape[1]
        gains = log_uniform(image, self.gain, CLASSES)
        shifts = uniform(image, -self.shift, self.shift, CLASSES).clamp(min=0)
        shifts[:, 0] = 0
        return (image * painted(gains) + painted(shifts) * _tissue(image)).clamp(max=BRIGHTEST)


class RandConvolutiond(RandomIntensity):
    """Passes each sample through its own small random network, which changes texture and edges as well as greys."""

    def __init__(self, *, prob: float = 0.2) -> None:
        super().__init__(prob=prob)

    def change(self, image: Tensor, label: Tensor) -> Tensor:
        count = len(image)
        maps = image.transpose(0, 1)  # samples become groups; neighbouring slices share their sample's weights
        for inputs, outputs, size in ((1, 2, 3), (2, 2, 1), (2, 1, 3)):
            weight = torch.randn(count * outputs, inputs, size, size, device=image.device) / size
            bias = torch.randn(count * outputs, device=image.device) * 0.3
            maps = F.conv2d(F.pad(maps, [size // 2] * 4, mode="replicate"), weight, bias, groups=count)
            maps = F.leaky_relu(maps, 0.1) if outputs > 1 else maps
        maps = maps.transpose(0, 1)
        tissue, everywhere = _tissue(image), (1, 2, 3)
        weights = tissue / (tissue.sum(everywhere, keepdim=True) + 1)
        maps = maps - (maps * weights).sum(everywhere, keepdim=True)
        maps = maps / ((maps.square() * weights).sum(everywhere, keepdim=True).sqrt() + 1e-6)
        return _blend(image, (maps * 0.22 + uniform(image, 0.35, 0.6)).clamp(0, BRIGHTEST))
