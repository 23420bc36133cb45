"""DIU-Net (Zhang et al., 2020), in our reading."""

from collections.abc import Sequence
from functools import partial

from torch import Tensor, nn

from medunet_monai.networks.layers import (
    LEVELS,
    PaddedNetwork,
    SideBySide,
    Summed,
    conv_norm,
    normalised,
    upconvolution,
)
from medunet_monai.networks.u_shape import Block, Decoder, Encoder, UpStep


def _chain(channels: int, width: int, *kernel_sizes: int | tuple[int, int]) -> nn.Sequential:
    """A 1×1 layer, and then one of each size."""
    return nn.Sequential(conv_norm(channels, width, 1), *(conv_norm(width, width, size) for size in kernel_sizes))


def _inception_res(channels: int, width: int) -> nn.Module:
    half = width // 2
    branches = SideBySide(_chain(channels, half), _chain(channels, half, 3), _chain(channels, half, 3, 3))
    reduced = nn.Sequential(branches, conv_norm(3 * half, width, 1, relu=False))
    return nn.Sequential(Summed(reduced, conv_norm(channels, width, 1, relu=False)), nn.ReLU(inplace=True))


def _dense_inception(channels: int, width: int, depth: int) -> nn.Module:
    """Each layer passes its input on beside its three branches, so it reads all the layers before it."""
    layers, quarter = [], width // 4
    for _ in range(depth):
        pooled = nn.Sequential(nn.MaxPool2d(3, stride=1, padding=1), _chain(channels, quarter))
        factorised = _chain(channels, quarter, (3, 1), (1, 3))
        layers.append(SideBySide(nn.Identity(), _chain(channels, quarter), pooled, factorised))
        channels += 3 * quarter
    return nn.Sequential(*layers, conv_norm(channels, width, 1))


def _halving(width: int) -> nn.Module:
    both = SideBySide(nn.MaxPool2d(2), conv_norm(width, width, 3, stride=2))
    return nn.Sequential(both, conv_norm(2 * width, width, 1))


def _doubling(below: int, width: int) -> nn.Module:
    both = SideBySide(nn.Upsample(scale_factor=2.0, mode="bilinear"), normalised(upconvolution(below, width), width))
    return nn.Sequential(both, conv_norm(below + width, width, 1))


class DIUNet(PaddedNetwork):
    """A U-Net of Inception-Res blocks on its three upper levels, and Dense-Inception blocks on the two lowest."""

    def __init__(
        self, in_channels: int = 1, out_channels: int = 2, *, features: Sequence[int] = (32, 64, 128, 256, 512)
    ) -> None:
        super().__init__(in_channels, out_channels, features)
        blocks: list[Block] = [_inception_res] * 3
        blocks += [partial(_dense_inception, depth=depth) for depth in (3, 6)]
        levels, steps = [blocks[0](in_channels, features[0])], []
        for level in range(1, LEVELS):
            above, width = features[level - 1], features[level]
            levels.append(nn.Sequential(_halving(above), blocks[level](above, width)))
            steps.append(UpStep(width, above, above, _doubling, blocks[level - 1]))
        self.encoder, self.decoder = Encoder(levels), Decoder(steps)
        self.classifier = nn.Conv2d(features[0], out_channels, 1)

    def logits(self, x: Tensor) -> Tensor:
        return self.classifier(self.decoder(self.encoder(x))[0])
