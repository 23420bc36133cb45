"""Attention blocks. Each gives a map of its input's shape."""

import torch
from torch import Tensor, nn

from medunet_monai.networks.layers import conv_norm

_FIRST_GAIN = 0.1  # self-attention starts as a small correction


class AttentionGate(nn.Module):
    """Weighs each pixel of a skip by what the decoder has there (Oktay et al., 2018)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.of_skip, self.of_gate = (conv_norm(channels, channels // 2, 1, relu=False) for _ in range(2))
        self.weigh = nn.Sequential(nn.ReLU(), conv_norm(channels // 2, 1, 1, relu=False), nn.Sigmoid())

    def forward(self, skip: Tensor, gate: Tensor) -> Tensor:
        return skip * self.weigh(self.of_skip(skip) + self.of_gate(gate))


class PositionAttention(nn.Module):
    """Adds to each pixel the values of those that resemble it."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.key_channels = max(1, channels // 8)
        self.query, self.key = (nn.Conv2d(channels, self.key_channels, 1, bias=False) for _ in range(2))
        self.value = nn.Conv2d(channels, channels, 1)
        self.gain = nn.Parameter(torch.full((1,), _FIRST_GAIN))

    def forward(self, x: Tensor) -> Tensor:
        likeness = self.key(x).flatten(2).transpose(1, 2) @ self.query(x).flatten(2) / self.key_channels**0.5
        return x + self.gain * (self.value(x).flatten(2) @ likeness.softmax(1)).reshape_as(x)


class ChannelAttention(nn.Module):
    """Adds to each channel those that resemble it. Likeness is a mean over pixels, so a window's size plays no part."""

    def __init__(self) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.full((1,), _FIRST_GAIN))

    def forward(self, x: Tensor) -> Tensor:
        flat = x.flatten(2)
        likeness = flat @ flat.transpose(1, 2) / flat.shape[2]
        return x + self.gain * (likeness.softmax(2) @ flat).reshape_as(x)


class CBAM(nn.Module):
    """Weighs channels and then pixels, each by their means and maxima (Woo et al., 2018)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden = max(4, channels // 16)
        self.of_channels = nn.Sequential(nn.Linear(channels, hidden), nn.ReLU(), nn.Linear(hidden, channels))
        self.of_pixels = nn.Conv2d(2, 1, 7, padding=3)

    def forward(self, x: Tensor) -> Tensor:
        x = x * (self.of_channels(x.mean((2, 3))) + self.of_channels(x.amax((2, 3)))).sigmoid()[:, :, None, None]
        return x * self.of_pixels(torch.stack([x.mean(1), x.amax(1)], dim=1)).sigmoid()
