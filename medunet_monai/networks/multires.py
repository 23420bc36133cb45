"""The MultiRes encoder, which MU-Net takes from MultiResUNet."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from medunet_monai.networks.layers import concatenate, conv_norm

ConvFactory = Callable[..., nn.Module]
Filters = tuple[int, int, int]


class MultiResBlock(nn.Module):
    """Three chained 3×3 convolutions, concatenated, plus a 1×1 shortcut."""

    def __init__(self, in_channels: int, filters: Filters, conv: ConvFactory = conv_norm) -> None:
        super().__init__()
        self.first = conv(in_channels, filters[0], 3)
        self.second = conv(filters[0], filters[1], 3)
        self.third = conv(filters[1], filters[2], 3)
        self.joined_norm = nn.BatchNorm2d(sum(filters))
        self.shortcut = conv(in_channels, sum(filters), 1, relu=False)
        self.norm = nn.BatchNorm2d(sum(filters))

    def forward(self, x: Tensor) -> Tensor:
        first = self.first(x)
        second = self.second(first)
        joined = self.joined_norm(concatenate([first, second, self.third(second)]))
        return self.norm(torch.relu_(joined + self.shortcut(x)))


class ResUnit(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, conv: ConvFactory) -> None:
        super().__init__()
        self.main = conv(in_channels, out_channels, 3)
        self.shortcut = conv(in_channels, out_channels, 1, relu=False)
        self.norm = nn.BatchNorm2d(out_channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(torch.relu_(self.main(x) + self.shortcut(x)))


class MultiResEncoder(nn.Module):
    """Gives the deepest map, and each upper level's map after its Res path, top level first."""

    def __init__(
        self, in_channels: int, filters: Sequence[Filters], path_widths: Sequence[int], conv: ConvFactory = conv_norm
    ) -> None:
        super().__init__()
        widths = [in_channels, *map(sum, filters)]
        self.blocks = nn.ModuleList(MultiResBlock(widths[i], filters[i], conv) for i in range(len(path_widths)))
        self.deepest = MultiResBlock(widths[-2], filters[-1], conv)
        self.paths = nn.ModuleList(
            nn.Sequential(
                ResUnit(widths[level + 1], width, conv),
                *(ResUnit(width, width, conv) for _ in range(len(path_widths) - level - 1)),
            )
            for level, width in enumerate(path_widths)
        )

    def forward(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        skips = []
        for block, path in zip(self.blocks, self.paths):  # noqa: B905 (TorchScript has no `strict`)
            x = block(x)
            skips.append(path(x))
            x = F.max_pool2d(x, 2)
        return self.deepest(x), skips
