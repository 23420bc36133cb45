"""MEDU-Net+ in fewer and wider steps, from the same weights.

Between an encoder block and a decoder block's first normalisation all is linear: deconvolutions, concatenations and
a 1×1 convolution. Each inner node is also the start of the next, so a level's widest one stands for them all.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from medunet_monai.networks.layers import concatenate

_NARROW_BRANCH = 8  # filters that fill half a vector register or less


def folded_decoder(rows: Iterable[Any], encoded: Sequence[Tensor]) -> Tensor:
    """The top decoder block's output. `rows` run from the bottom up, and `encoded` from the top down."""
    below = decoded = encoded[-1]
    for row, own in zip(rows, reversed(encoded[:-1]), strict=True):
        (pointwise, norm, relu), branches = row.last
        for_level, for_last = pointwise.weight.flatten(1).split([row.channels[-2], row.last_up.out_channels], dim=1)
        weight, bias = _followed_by(row.last_up.weight, row.last_up.bias, for_last)
        from_below = [F.conv_transpose2d(decoded, weight, stride=2)]
        level = own
        if row.ups and own is encoded[0]:  # no row reads the top one's inner nodes, so they are never made
            for_level, for_inner = for_level.split([row.channels[0], row.channels[-2] - row.channels[0]], dim=1)
            weight, inner_bias = _followed_by(*_as_one_deconvolution(row.ups), for_inner)
            from_below.append(F.conv_transpose2d(below, weight, stride=2))
            bias = bias + inner_bias
        elif row.ups:
            level = concatenate([own, F.conv_transpose2d(below, *_as_one_deconvolution(row.ups), stride=2)])
        x = relu(norm(sum(from_below, F.conv2d(level, for_level[:, :, None, None], bias))))
        below, decoded = level, _multiscale(branches, x)
    return decoded


def _multiscale(block: Any, x: Tensor) -> Tensor:
    if not block.training:  # a backend multiplies each normalisation into the convolution before it
        return block(x)
    convs, norms, _ = zip(*block.branches, strict=True)
    if convs[0].out_channels <= _NARROW_BRANCH:
        return torch.relu_(_as_one_norm(_as_one_convolution(x, convs), norms))
    return torch.relu_(_as_one_norm(concatenate([conv(x) for conv in convs]), norms))


def folded_inception(block: Any, x: Tensor) -> Tensor:
    if not block.training:
        return block(x)
    alone, *chains = block.branches
    starts = [x, *(first(x) for first, _ in chains)]
    convs, norms, _ = zip(alone, *(last for _, last in chains), strict=True)
    joined = concatenate([conv(start) for conv, start in zip(convs, starts, strict=True)])
    return torch.relu_(_as_one_norm(joined, norms))


def _followed_by(weight: Tensor, bias: Tensor, matrix: Tensor) -> tuple[Tensor, Tensor]:
    return torch.einsum("iwyx,ow->ioyx", weight, matrix), (matrix * bias).sum(1)


def _as_one_deconvolution(ups: Sequence[Any]) -> tuple[Tensor, Tensor]:
    """Each reads the first channels of the last one's input."""
    inputs, outputs = ups[-1].in_channels, sum(up.out_channels for up in ups)
    weight = torch.cat([F.pad(up.weight, [0] * 7 + [inputs - up.in_channels]) for up in ups], dim=1)
    # ONNX's exporter must be told the shape of a padded kernel.
    return weight.view(inputs, outputs, 2, 2), torch.cat([up.bias for up in ups])


def _as_one_convolution(x: Tensor, convs: Sequence[Any]) -> Tensor:
    """Convolutions side by side, with their kernels padded to the largest."""
    reach = convs[-1].padding[0]
    weight = torch.cat([F.pad(conv.weight, [reach - conv.padding[0]] * 4) for conv in convs])
    return F.conv2d(x, weight, padding=reach)


def _as_one_norm(x: Tensor, norms: Sequence[Any]) -> Tensor:
    """CPUs normalise a few channels no faster than many."""
    mean, variance, scale, shift = (
        torch.cat([getattr(norm, name) for norm in norms]) for name in ("running_mean", "running_var", "weight", "bias")
    )
    x = F.batch_norm(x, mean, variance, scale, shift, norms[0].training, norms[0].momentum, norms[0].eps)
    if norms[0].training:
        for norm, own_mean, own_variance in zip(norms, mean.chunk(len(norms)), variance.chunk(len(norms)), strict=True):
            norm.running_mean.copy_(own_mean)
            norm.running_var.copy_(own_variance)
            norm.num_batches_tracked += 1
    return x
