"""The two halves of a U-Net, for networks that differ from it in their blocks."""

from collections.abc import Callable, Sequence
from itertools import pairwise

from torch import Tensor, nn

from medunet_monai.networks.layers import concatenate, double_conv, upconvolution

Block = Callable[[int, int], nn.Module]  # from its input's and its output's channels


class Encoder(nn.Module):
    """Gives each level's map, top level first. A level below the top halves its own input."""

    def __init__(self, levels: Sequence[nn.Module]) -> None:
        super().__init__()
        self.levels = nn.ModuleList(levels)

    def forward(self, x: Tensor) -> list[Tensor]:
        maps = []
        for level in self.levels:
            x = level(x)
            maps.append(x)
        return maps


def pooling_encoder(in_channels: int, features: Sequence[int], block: Block = double_conv) -> Encoder:
    top = block(in_channels, features[0])
    return Encoder([top, *(nn.Sequential(nn.MaxPool2d(2), block(above, width)) for above, width in pairwise(features))])


class UpStep(nn.Module):
    """Doubles the size of the map below, joins the skip to it, and runs a block on both."""

    def __init__(
        self, below: int, skip: int, width: int, up: Block = upconvolution, block: Block = double_conv
    ) -> None:
        super().__init__()
        self.up, self.block = up(below, width), block(width + skip, width)

    def forward(self, below: Tensor, skip: Tensor) -> Tensor:
        return self.block(concatenate([self.up(below), skip]))


class Decoder(nn.Module):
    """Takes an encoder's maps, and gives its own. Its steps and its maps come top level first, too."""

    def __init__(self, steps: Sequence[nn.Module]) -> None:
        super().__init__()
        self.rising = nn.ModuleList(reversed(steps))

    def forward(self, encoded: list[Tensor]) -> list[Tensor]:
        maps = [encoded[-1]]
        for index, step in enumerate(self.rising):
            maps.insert(0, step(maps[0], encoded[-2 - index]))
        return maps[:-1]
