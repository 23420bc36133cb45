"""MDU-Net (Zhang et al., 2018), in our reading."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional as F

from medunet_monai.networks.layers import LEVELS, PaddedNetwork, concatenate, conv_norm, double_conv, enlarge


class _Fusion(nn.Module):
    """Brings the maps of some levels to the size of one, concatenates them, and reduces them with a 1×1 layer."""

    def __init__(self, features: Sequence[int], level: int, offsets: Sequence[int], width: int) -> None:
        super().__init__()
        self.level = level
        self.sources = [level + offset for offset in offsets if 0 <= level + offset < len(features)]
        self.reduce = conv_norm(sum(features[source] for source in self.sources), width, 1)

    def forward(self, maps: list[Tensor]) -> Tensor:
        parts = []
        for source in self.sources:
            factor = 1 << abs(source - self.level)
            parts.append(F.max_pool2d(maps[source], factor) if source < self.level else enlarge(maps[source], factor))
        return self.reduce(concatenate(parts))


class _UpStep(nn.Module):
    def __init__(self, features: Sequence[int], level: int) -> None:
        super().__init__()
        self.level, width = level, features[level]
        self.from_below = _Fusion(features, level, (1, 2), width)
        self.skip = _Fusion(features, level, (-1, 0, 1), width)
        self.block = double_conv(2 * width, width)

    def forward(self, encoded: list[Tensor], decoded: list[Tensor]) -> Tensor:
        return self.block(concatenate([self.from_below(decoded), self.skip(encoded)]))


class MDUNet(PaddedNetwork):
    """A U-Net whose encoder levels, decoder levels and skips each read several scales."""

    def __init__(
        self, in_channels: int = 1, out_channels: int = 2, *, features: Sequence[int] = (32, 64, 128, 256, 512)
    ) -> None:
        super().__init__(in_channels, out_channels, features)
        lower = range(1, LEVELS)
        self.top = double_conv(in_channels, features[0])
        self.from_above = nn.ModuleList(_Fusion(features, level, (-2, -1), features[level - 1]) for level in lower)
        self.blocks = nn.ModuleList(double_conv(features[level - 1], features[level]) for level in lower)
        self.rising = nn.ModuleList(_UpStep(features, level - 1) for level in reversed(lower))
        self.classifier = nn.Conv2d(features[0], out_channels, 1)

    def logits(self, x: Tensor) -> Tensor:
        encoded = [self.top(x)]
        for fusion, block in zip(self.from_above, self.blocks):  # noqa: B905 (TorchScript has no `strict`)
            encoded.append(block(fusion(encoded)))
        decoded = encoded.copy()  # replaced from the bottom up
        for step in self.rising:
            decoded[step.level] = step(encoded, decoded)  # type: ignore[index]
        return self.classifier(decoded[0])
