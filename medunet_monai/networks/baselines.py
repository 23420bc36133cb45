"""MONAI's UNet++ and V-Net, made to take any channel count and to return one tensor of logits."""

from collections.abc import Sequence

from monai.networks.nets import BasicUNetPlusPlus
from monai.networks.nets import VNet as MonaiVNet
from torch import Tensor, nn

from medunet_monai.networks.layers import PaddedNetwork

_VNET_WIDTHS = (16, 32, 64, 128, 256)


class UNetPlusPlus(PaddedNetwork):
    """Without deep supervision. MONAI's class wraps even that one output in a list."""

    def __init__(
        self, in_channels: int = 1, out_channels: int = 2, *, features: Sequence[int] = (32, 64, 128, 256, 512)
    ) -> None:
        super().__init__(in_channels, out_channels, features)
        widths = (*features, features[0])
        self.network = BasicUNetPlusPlus(2, in_channels, out_channels, widths, act="relu", norm="batch", bias=False)
        # It makes the other three heads regardless, and ranks would wait for their gradients.
        for unused in (self.network.final_conv_0_1, self.network.final_conv_0_2, self.network.final_conv_0_3):
            unused.requires_grad_(False)

    def logits(self, x: Tensor) -> Tensor:
        return self.network(x)[0]


class VNet(PaddedNetwork):
    """V-Net repeats its input to fill 16 channels, so a count that does not divide 16 is first mapped to them."""

    def __init__(self, in_channels: int = 1, out_channels: int = 2) -> None:
        super().__init__(in_channels, out_channels, _VNET_WIDTHS)
        width = _VNET_WIDTHS[0]
        fits = width % in_channels == 0
        self.stem = nn.Identity() if fits else nn.Conv2d(in_channels, width, 1)
        self.network = MonaiVNet(2, in_channels if fits else width, out_channels, dropout_dim=2)

    def logits(self, x: Tensor) -> Tensor:
        return self.network(self.stem(x))
