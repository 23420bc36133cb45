"""SegNet (Badrinarayanan, Kendall and Cipolla, 2017)."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from medunet_monai.networks.layers import PaddedNetwork, conv_norm

_DEPTHS = (2, 2, 3, 3, 3)  # VGG-16's


def pool(x: Tensor) -> tuple[Tensor, Tensor]:
    """The maximum of each 2×2 square, and a mask of where it first occurs there."""
    pooled = F.max_pool2d(x, 2)
    a, b, c = x[:, :, ::2, ::2] == pooled, x[:, :, ::2, 1::2] == pooled, x[:, :, 1::2, ::2] == pooled
    corners = torch.stack([a, b & ~a, c & ~(a | b), ~(a | b | c)], dim=2)
    return pooled, F.pixel_shuffle(corners.flatten(1, 2).to(x.dtype), 2)


def unpool(x: Tensor, mask: Tensor) -> Tensor:
    """As torch's `max_unpool2d`, which its ONNX exporter lacks."""
    return F.interpolate(x, scale_factor=2.0) * mask


def _group(widths: Sequence[int]) -> nn.Sequential:
    return nn.Sequential(*(conv_norm(before, after, 3) for before, after in pairwise(widths)))


class SegNet(PaddedNetwork):
    """VGG-16's convolutions and their mirror image. Only the places of the maxima pass from one to the other."""

    def __init__(
        self, in_channels: int = 1, out_channels: int = 2, *, features: Sequence[int] = (64, 128, 256, 512, 512)
    ) -> None:
        super().__init__(in_channels, out_channels, features, size_multiple=32)
        inputs = (in_channels, *features[:-1])
        groups = [[before, *[width] * depth] for before, width, depth in zip(inputs, features, _DEPTHS, strict=True)]
        self.encoder = nn.ModuleList(map(_group, groups))
        groups[0] = groups[0][1:]  # the classifier mirrors the first convolution
        self.decoder = nn.ModuleList(_group(widths[::-1]) for widths in reversed(groups))
        self.classifier = nn.Conv2d(features[0], out_channels, 3, padding=1)

    def logits(self, x: Tensor) -> Tensor:
        masks = []
        for group in self.encoder:
            x, mask = pool(group(x))
            masks.append(mask)
        for group in self.decoder:
            x = group(unpool(x, masks.pop()))
        return self.classifier(x)
