"""MultiResUNet (Ibtehaz and Rahman, 2020), the baseline that both papers compare with."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from medunet_monai.networks.layers import PaddedNetwork, conv_norm, upconvolution
from medunet_monai.networks.multires import Filters, MultiResBlock, MultiResEncoder


def _unscaled_conv_norm(in_channels: int, out_channels: int, kernel_size: int, *, relu: bool = True) -> nn.Sequential:
    """The authors' normalisation after a convolution shifts but does not scale."""
    layers = conv_norm(in_channels, out_channels, kernel_size, relu=relu)
    del layers[1].weight
    layers[1].register_buffer("weight", torch.ones(out_channels), persistent=False)
    return layers


def _filters(level_width: int) -> Filters:
    width = 1.67 * level_width
    return int(width * 0.167), int(width * 0.333), int(width * 0.5)


class MultiResUNet(PaddedNetwork):
    def __init__(
        self, in_channels: int = 1, out_channels: int = 2, *, features: Sequence[int] = (32, 64, 128, 256, 512)
    ) -> None:
        super().__init__(in_channels, out_channels, features)
        filters = [_filters(width) for width in features]
        rising = range(len(features) - 2, -1, -1)
        self.encoder = MultiResEncoder(in_channels, filters, features[:-1], _unscaled_conv_norm)
        self.ups = nn.ModuleList(upconvolution(sum(filters[i + 1]), features[i]) for i in rising)
        self.blocks = nn.ModuleList(MultiResBlock(2 * features[i], filters[i], _unscaled_conv_norm) for i in rising)
        self.classifier = _unscaled_conv_norm(sum(filters[0]), out_channels, 1, relu=False)

    def logits(self, x: Tensor) -> Tensor:
        x, skips = self.encoder(x)
        for up, block in zip(self.ups, self.blocks):  # noqa: B905 (TorchScript has no `strict`)
            x = block(torch.cat([up(x), skips.pop()], dim=1))
        return self.classifier(x)
