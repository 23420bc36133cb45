"""The training step's fast path: mixed precision, channels-last, CUDA graphs, and gradients shared among ranks."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from monai.inferers import Inferer
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from medunet_monai.devices import choose_device, mixed_precision
from medunet_monai.errors import OptionError
from medunet_monai.plan import Plan
from medunet_monai.ranks import from_all_ranks

# Pixels in a batch, and the most windows that they may be cut into.
_CPU_BATCH, _GPU_BATCH = (4 * 192 * 160, 12), (16 * 192 * 160, 32)
logger = logging.getLogger(__name__)


class _MixedPrecision(nn.Module):
    def __init__(self, network: nn.Module, device: torch.device, precision: str) -> None:
        super().__init__()
        self.network, self.autocast = network, mixed_precision(device, precision, training=True)

    def forward(self, images: Tensor) -> Tensor:
        with self.autocast:
            return self.network(images.to(memory_format=torch.channels_last))


@contextmanager
def as_a_trial(network: nn.Module) -> Iterator[None]:
    """Trial steps must leave no trace in the gradients or the normalisation's running statistics."""
    saved = [buffer.clone() for buffer in network.buffers()]
    try:
        yield
    finally:
        network.zero_grad()
        for buffer, value in zip(network.buffers(), saved, strict=True):
            buffer.copy_(value)


class TrainingInferer(Inferer):
    """`cuda_graphs` replays a step's kernels in one launch. `compile` also fuses them, after a wait of minutes."""

    def __init__(
        self,
        *,
        device: str | torch.device = "auto",
        precision: str = "auto",
        cuda_graphs: bool = True,
        compile: bool = False,
    ) -> None:
        self.device, self.precision = choose_device(device), precision
        self.cuda_graphs, self.compile = cuda_graphs and self.device.type == "cuda", compile
        mixed_precision(self.device, precision, training=True)  # checks the option
        self._forward: Callable[[Tensor], Tensor] | None = None

    def __call__(self, inputs: Tensor, network: Any, *args: Any, **kwargs: Any) -> Tensor:
        if self._forward is None:
            self._forward = self._prepare(network, inputs)
        return self._forward(inputs)

    def _prepare(self, network: nn.Module, example: Tensor) -> Callable[[Tensor], Tensor]:
        module: Any = _MixedPrecision(network, self.device, self.precision)
        if self.compile:
            # Timing variants of hundreds of small kernels would lengthen the wait.
            module.forward = torch.compile(module.forward, dynamic=False, options={"triton.autotune_pointwise": False})
        if self.cuda_graphs:
            # Capturing happens on a stream of its own, as it must.
            torch.autograd.graph.set_warn_on_accumulate_grad_stream_mismatch(False)
            tuned = torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=torch.backends.cudnn.allow_tf32)
            with as_a_trial(network), tuned:
                module = torch.cuda.make_graphed_callables(module, (example.clone(),), allow_unused_input=True)
        return DistributedDataParallel(module) if distributed.is_initialized() else module


def choose_batch_size(
    *, requested: int | None, network: nn.Module, plan: Plan, device: str | torch.device, precision: str = "auto"
) -> int:
    """The batch size for one rank: as requested or as suits the device, halved until a step fits a GPU's memory."""
    device = choose_device(device)
    pixels, most = _CPU_BATCH if device.type == "cpu" else _GPU_BATCH
    size = requested or min(max(2, pixels // math.prod(plan.window)), most)
    while device.type == "cuda":
        try:
            with as_a_trial(network):
                # Half as large again, for the optimiser's state and validation.
                images = torch.zeros(size + size // 2, plan.network_channels, *plan.window, device=device)
                output = _MixedPrecision(network, device, precision)(images)
                (output if isinstance(output, Tensor) else output[0]).sum().backward()
            break
        except torch.OutOfMemoryError as error:
            if size == 1:
                raise OptionError(f"One window of {plan.window} does not fit the GPU. Plan a smaller one.") from error
            size //= 2
            logger.warning("The GPU's memory ran out; going on with batches of %d.", size)
    torch.cuda.empty_cache()
    return min(from_all_ranks(size))
