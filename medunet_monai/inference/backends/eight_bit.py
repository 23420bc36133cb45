"""A network whose convolutions read 8-bit values, in the form that OpenVINO turns into integer kernels.

All of it happens in torch, at the calls of `conv2d` and `conv_transpose2d`. So any network will do, and a calibration
holds for every version of OpenVINO.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from medunet_monai.bundle.calibration import Ranges

# Without VNNI, x86 adds two products in 16 bits. With 7-bit weights that cannot overflow: 2 × 255 × 63 < 2**15.
_LARGEST_WEIGHT = 63
_FEWEST_CHANNELS = 5  # fewer are no quicker in 8 bits

# Takes a convolution's name, whether it is transposed, its input and its weight. Gives the input and weight to use.
_Visitor = Callable[[str, bool, Tensor, Tensor], tuple[Tensor, Tensor]]


class _AtConvolutions(TorchFunctionMode):
    """A convolution is named for its parameter or, where the forward pass computes its weight, by order and shape."""

    def __init__(self, network: nn.Module, visit: _Visitor) -> None:
        super().__init__()
        self.names = {id(parameter): name for name, parameter in network.named_parameters()}
        self.visit, self.computed = visit, 0

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in (torch.conv2d, torch.conv_transpose2d) and len(args) >= 2:
            x, weight, *rest = args
            transposed, shape = function is torch.conv_transpose2d, [int(size) for size in weight.shape]
            if x.ndim == 4 and int(x.shape[1]) == shape[0 if transposed else 1] >= _FEWEST_CHANNELS:  # and ungrouped
                if (name := self.names.get(id(weight))) is None:
                    name, self.computed = f"computed {self.computed} {shape}", self.computed + 1
                args = (*self.visit(name, transposed, x, weight), *rest)
        return function(*args, **(kwargs or {}))


def channel_ranges(x: Tensor, before: Ranges | None = None) -> Ranges:
    """Of a batch, and of those `before` it."""
    low, high = x.amin((0, 2, 3)).clamp(max=0).tolist(), x.amax((0, 2, 3)).clamp(min=0).tolist()
    if before:
        low, high = map(min, low, before.low), map(max, high, before.high)  # type: ignore[assignment]
    return Ranges(
        low=tuple(float(f"{value:.3g}") for value in low), high=tuple(float(f"{value:.3g}") for value in high)
    )


def measure_ranges(network: nn.Module, windows: Tensor) -> dict[str, Ranges]:
    """What each convolution reads, over all the windows."""
    found: dict[str, Ranges] = {}

    def note(name: str, transposed: bool, x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        found[name] = channel_ranges(x, found.get(name))
        return x, weight

    for window in windows.split(1):
        with torch.no_grad(), _AtConvolutions(network, note):
            network(window)
    return found


@dataclass(frozen=True)
class _Rounding:
    """How one convolution's input and weight become integers."""

    steps_per_unit: Tensor
    zero: int
    weight: Tensor
    weight_steps: Tensor

    @classmethod
    def of(cls, ranges: Ranges, weight: Tensor, transposed: bool) -> "_Rounding":
        low, high = torch.tensor(ranges.low), torch.tensor(ranges.high)
        if not low.any():
            steps, zero = high / 255, 0
        else:
            zeros = torch.arange(1, 255)[:, None]
            choices = torch.maximum(high / (255 - zeros), -low / zeros)
            best = int(choices.sum(1).argmin())
            steps, zero = choices[best], best + 1
        # A channel's own step would round it best, and one for all channels would round the weights best, since these
        # take the steps up. Halfway has a third of the error of either, and leaves quiet channels room.
        largest = steps.max().clamp(min=1e-8)
        steps = (steps.clamp(min=largest / 256) * largest).sqrt()
        weight = weight.detach() * (steps.view(-1, 1, 1, 1) if transposed else steps.view(1, -1, 1, 1))
        peaks = weight.abs().amax((0 if transposed else 1, 2, 3), keepdim=True)
        weight_steps = (peaks / _LARGEST_WEIGHT).clamp(min=1e-20)
        return cls(1 / steps.view(1, -1, 1, 1), zero, (weight / weight_steps).round().char(), weight_steps)

    def codes(self, x: Tensor) -> Tensor:
        return torch.fake_quantize_per_tensor_affine(x * self.steps_per_unit, 1.0, self.zero, 0, 255)


class EightBit(nn.Module):
    """Convolutions without `ranges` stay as they are. Call it once before tracing, which rounds the weights."""

    def __init__(self, network: nn.Module, ranges: Mapping[str, Ranges]) -> None:
        super().__init__()
        self.network, self.ranges = network, ranges
        self._roundings: dict[str, _Rounding] = {}

    def forward(self, x: Tensor) -> Any:
        with _AtConvolutions(self.network, partial(self._rounded, {})):
            return self.network(x)

    def _rounded(
        self, shared: dict[Any, tuple[Tensor, Tensor]], name: str, transposed: bool, x: Tensor, weight: Tensor
    ) -> tuple[Tensor, Tensor]:
        # OpenVINO's integer deconvolution takes no zero point, and on signed values it is slower than fp32's.
        if name not in self.ranges or (transposed and any(self.ranges[name].low)):
            return x, weight
        if name not in self._roundings:
            self._roundings[name] = _Rounding.of(self.ranges[name], weight, transposed)
        rounding = self._roundings[name]
        source = (id(x), self.ranges[name])  # convolutions that read one map round it once
        if source not in shared:
            shared[source] = (x, rounding.codes(x))  # holding x keeps its id from being reused
        return shared[source][1], rounding.weight.float() * rounding.weight_steps
