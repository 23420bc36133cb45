"""MU-Net (Chen et al., 2022). `docs/networks.md` draws it."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from medunet_monai.networks.layers import PaddedNetwork, enlarge, upconvolution
from medunet_monai.networks.multires import Filters, MultiResEncoder


class _Path(nn.Module):
    """From the deepest map to one level's size, where it joins that level's Res path."""

    def __init__(self, deep_channels: int, width: int, level: int) -> None:
        super().__init__()
        self.to_level = upconvolution(deep_channels, width)
        self.to_level_factor = 2 ** (3 - level)

    def joined(self, deep: Tensor, skip: Tensor) -> Tensor:
        return torch.cat([enlarge(self.to_level(deep), self.to_level_factor), skip], dim=1)

    def projected(self, deep: Tensor, skip: Tensor, matrix: Tensor, shift: Tensor) -> Tensor:
        """`matrix` and `shift` applied to each pixel of `joined`, which is never made: they commute with enlarging."""
        width, bias = self.to_level.out_channels, self.to_level.bias
        assert bias is not None
        for_deep, for_skip = matrix[:, :width], matrix[:, width:]
        weight = torch.einsum("iwyx,ow->ioyx", self.to_level.weight, for_deep)
        coarse = F.conv_transpose2d(deep, weight, (for_deep * bias).sum(1) + shift, stride=2)
        return enlarge(coarse.float(), self.to_level_factor) + F.conv2d(skip, for_skip[:, :, None, None])


class _LowerPath(_Path):
    """A path below the top level, which is deconvolved once more, to full size."""

    def __init__(self, deep_channels: int, width: int, level: int, out_channels: int) -> None:
        super().__init__(deep_channels, width, level)
        self.to_full = upconvolution(2 * width, out_channels)
        self.to_full_factor = 2 ** (level - 1)

    def features(self, deep: Tensor, skip: Tensor) -> Tensor:
        return enlarge(self.to_full(self.joined(deep, skip)), self.to_full_factor)

    def scores(self, deep: Tensor, skip: Tensor, classifier: Tensor) -> Tensor:
        """A 2×2 deconvolution of stride 2 is a 1×1 map to four sub-pixels, then a shuffle."""
        bias = self.to_full.bias
        assert bias is not None
        matrix = torch.einsum("ifyx,cf->cyxi", self.to_full.weight, classifier).flatten(0, 2)
        shift = (classifier * bias).sum(1)[:, None].expand(-1, 4).flatten()
        return enlarge(F.pixel_shuffle(self.projected(deep, skip, matrix, shift), 2), self.to_full_factor)


def _filters(width: int) -> Filters:
    first, second = round(width / 6), round(width / 3)
    return first, second, width - first - second


class MUNet(PaddedNetwork):
    """A MultiRes encoder and four linear upsampling paths.

    `folded` multiplies the classifier into the paths, so that they carry class scores instead of features.
    It changes neither the weights nor the result, only time and memory.
    """

    def __init__(
        self,
        in_channels: int = 1,
        out_channels: int = 2,
        *,
        features: Sequence[int] = (32, 64, 128, 256, 512),
        folded: bool = True,
    ) -> None:
        super().__init__(in_channels, out_channels, features)
        self.folded = folded
        self.top_width = features[0]
        self.encoder = MultiResEncoder(in_channels, [_filters(width) for width in features], features[:-1])
        self.top_path = _Path(features[-1], features[0], 0)
        self.lower_paths = nn.ModuleList(_LowerPath(features[-1], features[i], i, features[0]) for i in (1, 2, 3))
        self.classifier = nn.Conv2d(5 * features[0], out_channels, 1)

    def logits(self, x: Tensor) -> Tensor:
        deep, skips = self.encoder(x)
        return self._folded_decoder(deep, skips) if self.folded else self._plain_decoder(deep, skips)

    def _plain_decoder(self, deep: Tensor, skips: list[Tensor]) -> Tensor:
        maps = [self.top_path.joined(deep, skips[0])]
        for index, path in enumerate(self.lower_paths):
            maps.append(path.features(deep, skips[index + 1]))  # type: ignore[operator]
        return self.classifier(torch.cat(maps, dim=1))

    def _folded_decoder(self, deep: Tensor, skips: list[Tensor]) -> Tensor:
        matrix, bias, width = self.classifier.weight.flatten(1), self.classifier.bias, self.top_width
        assert bias is not None
        scores = self.top_path.projected(deep, skips[0], matrix[:, : 2 * width], bias)
        for index, path in enumerate(self.lower_paths):
            columns = matrix[:, (index + 2) * width : (index + 3) * width]
            scores = scores + path.scores(deep, skips[index + 1], columns)  # type: ignore[operator]
        return scores
