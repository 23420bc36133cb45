"""MECAU-Net, in our reading of its abstract."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from medunet_monai.networks.attention import CBAM
from medunet_monai.networks.layers import PaddedNetwork, Summed, concatenate, normalised
from medunet_monai.networks.u_shape import Decoder, UpStep, pooling_encoder


class EvenConvolution(nn.Module):
    """An even kernel shifts its map by half a pixel. A quarter of the filters go each way, so the whole stays put."""

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, kernel_size, padding=kernel_size // 2, bias=False)
        self.bounds = [out_channels * quarter // 4 for quarter in range(5)]

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv(x)  # a row and a column larger
        a, b, c, d = [x[:, self.bounds[quarter] : self.bounds[quarter + 1]] for quarter in range(4)]
        return concatenate([a[:, :, 1:, 1:], b[:, :, 1:, :-1], c[:, :, :-1, 1:], d[:, :, :-1, :-1]])


def _even_block(channels: int, width: int) -> nn.Module:
    def layer(inputs: int, size: int) -> nn.Module:
        return normalised(EvenConvolution(inputs, width, size), width)

    return nn.Sequential(Summed(nn.Sequential(layer(channels, 2), layer(width, 2)), layer(channels, 4)), CBAM(width))


class MECAUNet(PaddedNetwork):
    """A U-Net whose encoder has 2×2 convolutions with a 4×4 branch beside them, and attention after each block."""

    def __init__(
        self, in_channels: int = 1, out_channels: int = 2, *, features: Sequence[int] = (16, 32, 64, 128, 256)
    ) -> None:
        super().__init__(in_channels, out_channels, features)
        self.encoder = pooling_encoder(in_channels, features, _even_block)
        self.decoder = Decoder([UpStep(below, width, width) for width, below in pairwise(features)])
        self.classifier = nn.Conv2d(features[0], out_channels, 1)

    def logits(self, x: Tensor) -> Tensor:
        return self.classifier(self.decoder(self.encoder(x))[0])
