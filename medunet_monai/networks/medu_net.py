"""MEDU-Net+ (KSII Transactions on Internet and Information Systems, 2024). `docs/networks.md` draws it."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from medunet_monai.networks.layers import PaddedNetwork, SideBySide, concatenate, conv_norm, double_conv, upconvolution
from medunet_monai.networks.medu_folding import folded_decoder, folded_inception

# Takes the input's channels and the level's branch width; gives a block and its output's channels.
Block = Callable[[int, int], tuple[nn.Module, int]]


def _inception(channels: int, width: int) -> tuple[nn.Module, int]:
    block = SideBySide(
        conv_norm(channels, width, 1),
        nn.Sequential(conv_norm(channels, width, 1), conv_norm(width, width, 3)),
        nn.Sequential(conv_norm(channels, width, 1), conv_norm(width, width, 5)),
        nn.Sequential(nn.MaxPool2d(3, stride=1, padding=1), conv_norm(channels, width, 1)),
    )
    return block, 4 * width


def _multiscale(channels: int, width: int) -> tuple[nn.Module, int]:
    """The paper's stride-1 deconvolutions, as the convolutions that they equal."""
    branches = SideBySide(*(conv_norm(2 * width, width, size) for size in (1, 3, 5)))
    return nn.Sequential(conv_norm(channels, 2 * width, 1), branches), 3 * width


def _double_conv(channels: int, width: int) -> tuple[nn.Module, int]:
    return double_conv(channels, 2 * width), 2 * width


def _pointwise(channels: int, width: int) -> tuple[nn.Module, int]:
    return conv_norm(channels, width, 1), width


def _unchanged(channels: int, width: int) -> tuple[nn.Module, int]:
    return nn.Identity(), channels


_INNER_NODES: dict[str, Block] = {"concat": _unchanged, "pointwise": _pointwise, "block": _multiscale}


class _Row(nn.Module):
    """One level's nodes. Inner ones join their left neighbour with a node below; the last gathers the level."""

    def __init__(self, encoded: int, below: Sequence[int], width: int, inner: Block | None, last: Block) -> None:
        super().__init__()
        self.channels = [encoded]
        self.ups, self.inner = nn.ModuleList(), nn.ModuleList()
        if inner is not None:
            for channels in below[:-1]:
                node, out_channels = inner(self.channels[-1] + width, width)
                self.ups.append(upconvolution(channels, width))
                self.inner.append(node)
                self.channels.append(out_channels)
        # A node that only concatenates already holds everything to its left.
        self.first_gathered = len(self.inner) if inner is _unchanged else 0
        self.last_up = upconvolution(below[-1], 2 * width)
        self.last, out_channels = last(sum(self.channels[self.first_gathered :]) + 2 * width, width)
        self.channels.append(out_channels)

    def forward(self, encoded: Tensor, below: list[Tensor]) -> list[Tensor]:
        nodes = [encoded]
        for up, node in zip(self.ups, self.inner):  # noqa: B905 (TorchScript has no `strict`)
            nodes.append(node(concatenate([nodes[-1], up(below[len(nodes) - 1])])))
        gathered = nodes[self.first_gathered :]
        gathered.append(self.last_up(below[-1]))
        nodes.append(self.last(concatenate(gathered)))
        return nodes


class MEDUNetPlus(PaddedNetwork):
    """An Inception encoder, layer-by-layer skips and a multi-scale decoder. With all three off it is a U-Net.

    `features` gives each level's branch width. `inner_nodes` says what follows an inner node's concatenation:
    nothing (`concat`), a 1×1 convolution (`pointwise`) or a decoder block (`block`).

    `folded` multiplies the skips' linear steps together, where inner nodes only concatenate and the decoder is
    multi-scale. It changes neither the weights nor the result, only time and memory.
    """

    def __init__(
        self,
        in_channels: int = 1,
        out_channels: int = 2,
        *,
        features: Sequence[int] = (8, 24, 48, 96, 192),
        inner_nodes: str = "concat",
        inception_encoder: bool = True,
        layer_skips: bool = True,
        multiscale_decoder: bool = True,
        folded: bool = True,
    ) -> None:
        super().__init__(in_channels, out_channels, features)
        if inner_nodes not in _INNER_NODES:
            raise ValueError(f"inner_nodes must be one of {', '.join(_INNER_NODES)}, not {inner_nodes!r}.")
        inner = _INNER_NODES[inner_nodes] if layer_skips else None
        self.folded = folded and inner in (None, _unchanged) and multiscale_decoder
        self.encoder, self.rows = nn.ModuleList(), nn.ModuleList()
        encoded = [in_channels]
        for width in features:
            block, channels = (_inception if inception_encoder else _double_conv)(encoded[-1], width)
            self.encoder.append(block)
            encoded.append(channels)
        below = [encoded.pop()]
        for width in reversed(features[:-1]):
            row = _Row(encoded.pop(), below, width, inner, _multiscale if multiscale_decoder else _double_conv)
            self.rows.append(row)
            below = row.channels
        self.classifier = nn.Conv2d(below[-1], out_channels, 1)

    def logits(self, x: Tensor) -> Tensor:
        encoded: list[Tensor] = []
        for level, block in enumerate(self.encoder):
            x = F.max_pool2d(x, 2) if level > 0 else x
            if not torch.jit.is_scripting() and self.folded and isinstance(block, SideBySide):
                x = folded_inception(block, x)
            else:
                x = block(x)
            encoded.append(x)
        if not torch.jit.is_scripting() and self.folded:
            return self.classifier(folded_decoder(self.rows, encoded))
        nodes = [encoded.pop()]
        for row in self.rows:
            nodes = row(encoded.pop(), nodes)
        return self.classifier(nodes[-1])
