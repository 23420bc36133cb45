"""CE-Net (Gu et al., 2019)."""

from torch import Tensor, nn
from torch.nn import functional as F

from medunet_monai.networks.encoders import ClassifierEncoder
from medunet_monai.networks.layers import PaddedNetwork, concatenate, conv_norm, normalised

_POOL_SIZES = (2, 3, 5, 6)
_HEAD_WIDTH = 32


class _DenseAtrous(nn.Module):
    """Four ever longer chains of dilated convolutions, added to the input. The chains share their layers."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.by_1, self.by_3, self.by_5 = (nn.Conv2d(width, width, 3, padding=by, dilation=by) for by in (1, 3, 5))
        self.pointwise = nn.Conv2d(width, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        near = self.by_1(x)
        farther = self.by_3(near)
        total = x + near.relu()
        for chain in (self.by_3(x), farther, self.by_5(farther)):
            total = total + self.pointwise(chain).relu()
        return total


class _MultiKernelPooling(nn.Module):
    """Adds a channel for each size of pooling."""

    def __init__(self, width: int) -> None:
        super().__init__()
        # Padding keeps the last rows and columns, and lets a map be smaller than the pooling.
        self.pools = nn.ModuleList(
            nn.Sequential(nn.ZeroPad2d((0, size - 1, 0, size - 1)), nn.MaxPool2d(size)) for size in _POOL_SIZES
        )
        self.reduce = nn.Conv2d(width, 1, 1)

    def forward(self, x: Tensor) -> Tensor:
        parts = [F.interpolate(self.reduce(pool(x)), size=x.shape[2:], mode="bilinear") for pool in self.pools]
        parts.append(x)
        return concatenate(parts)


def _decoder_block(channels: int, width: int) -> nn.Module:
    quarter = channels // 4
    up = nn.ConvTranspose2d(quarter, quarter, 3, stride=2, padding=1, output_padding=1, bias=False)
    return nn.Sequential(conv_norm(channels, quarter, 1), normalised(up, quarter), conv_norm(quarter, width, 1))


class CENet(PaddedNetwork):
    """A classifier as encoder, a block that gathers context at its bottom, and a light decoder."""

    def __init__(
        self, in_channels: int = 1, out_channels: int = 2, *, encoder: str = "resnet34", pretrained: str | None = None
    ) -> None:
        super().__init__(in_channels, out_channels, size_multiple=32)
        self.encoder = ClassifierEncoder(encoder, in_channels, pretrained)
        deepest, *skips, stem = reversed(self.encoder.channels)
        self.context = nn.Sequential(_DenseAtrous(deepest), _MultiKernelPooling(deepest))
        self.decoder = nn.ModuleList(map(_decoder_block, (deepest + len(_POOL_SIZES), *skips), skips))
        self.head = nn.Sequential(
            _decoder_block(skips[-1], stem),
            nn.ConvTranspose2d(stem, _HEAD_WIDTH, 4, stride=2, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(_HEAD_WIDTH, _HEAD_WIDTH, 3, padding=1),
            nn.ReLU(inplace=True),
        )
        self.classifier = nn.Conv2d(_HEAD_WIDTH, out_channels, 3, padding=1)

    def logits(self, x: Tensor) -> Tensor:
        encoded = self.encoder(x)
        x = self.context(encoded.pop())
        for block in self.decoder:
            x = block(x) + encoded.pop()
        return self.classifier(self.head(x))
