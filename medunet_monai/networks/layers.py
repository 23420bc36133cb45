"""Parts that every network here uses."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

LEVELS = 5


def logits_of(output: Tensor | Sequence[Tensor]) -> Tensor:
    """A network with deep supervision returns a list, whose first entry is its answer."""
    return output if isinstance(output, Tensor) else output[0]


def normalised(layer: nn.Module, channels: int, *, relu: bool = True) -> nn.Sequential:
    return nn.Sequential(layer, nn.BatchNorm2d(channels), *([nn.ReLU(inplace=True)] if relu else []))


def conv_norm(
    in_channels: int, out_channels: int, kernel_size: int | tuple[int, int], *, stride: int = 1, relu: bool = True
) -> nn.Sequential:
    """No bias: the normalisation would cancel it."""
    rows, columns = (kernel_size, kernel_size) if isinstance(kernel_size, int) else kernel_size
    conv = nn.Conv2d(in_channels, out_channels, (rows, columns), stride, (rows // 2, columns // 2), bias=False)
    return normalised(conv, out_channels, relu=relu)


def double_conv(in_channels: int, out_channels: int) -> nn.Sequential:
    return nn.Sequential(conv_norm(in_channels, out_channels, 3), conv_norm(out_channels, out_channels, 3))


def upconvolution(in_channels: int, out_channels: int) -> nn.ConvTranspose2d:
    return nn.ConvTranspose2d(in_channels, out_channels, kernel_size=2, stride=2)


def enlarge(x: Tensor, factor: int) -> Tensor:
    if factor == 1:
        return x
    # Given one factor, TorchScript makes the list in a loop, which OpenVINO cannot convert.
    return F.interpolate(x, scale_factor=[float(factor), float(factor)], mode="bilinear", align_corners=False)


@torch.jit.unused
def _make_gradients_dense(parts: list[Tensor]) -> None:
    """A part's gradient is a slice of the whole's. With channels last, CPU kernels are ten times slower on a slice."""
    for part in parts:
        if part.requires_grad and part.is_cpu and part.stride(1) == 1:
            part.register_hook(lambda gradient: gradient.contiguous(memory_format=torch.channels_last))


def concatenate(parts: list[Tensor]) -> Tensor:
    if not torch.jit.is_scripting():
        _make_gradients_dense(parts)
    return torch.cat(parts, dim=1)


class SideBySide(nn.Module):
    """Branches that read one input, concatenated."""

    def __init__(self, *branches: nn.Module) -> None:
        super().__init__()
        self.branches = nn.ModuleList(branches)

    def forward(self, x: Tensor) -> Tensor:
        return concatenate([branch(x) for branch in self.branches])


class Summed(SideBySide):
    """Branches that read one input, added."""

    def forward(self, x: Tensor) -> Tensor:
        parts = [branch(x) for branch in self.branches]
        total = parts[0]
        for part in parts[1:]:
            total = total + part
        return total


class PaddedNetwork(nn.Module):
    """Pads its input to a multiple of `size_multiple`, which its poolings divide, and crops the logits back."""

    def __init__(
        self, in_channels: int, out_channels: int, features: Sequence[int] | None = None, size_multiple: int = 16
    ) -> None:
        super().__init__()
        self.size_multiple = size_multiple
        if min(in_channels, out_channels) < 1:
            raise ValueError(f"in_channels and out_channels must be positive, not {in_channels} and {out_channels}.")
        if features is not None and (len(features) != LEVELS or min(features) < 4):
            raise ValueError(f"features must be {LEVELS} widths of at least 4, not {features}.")

    def logits(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        height, width, step = x.shape[2], x.shape[3], self.size_multiple
        below, right = (step - height % step) % step, (step - width % step) % step
        if self.training and width <= step:  # batch statistics need two values at the deepest level
            right += step
        return self.logits(F.pad(x, [0, right, 0, below]))[:, :, :height, :width]
