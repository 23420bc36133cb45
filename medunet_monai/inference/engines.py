"""What runs a network's forward pass: OpenVINO on a CPU, or torch anywhere."""

import logging
from collections.abc import Callable
from importlib.util import find_spec

import torch
from torch import Tensor, nn

from medunet_monai.devices import mixed_precision
from medunet_monai.errors import OptionError

ENGINES = ("auto", "openvino", "torch")
Engine = Callable[[Tensor], Tensor]
_GPU_BATCH_PIXELS = 2**21
_CPU_BATCH_PIXELS = 2**16  # larger batches leave the cache
logger = logging.getLogger(__name__)


class TorchEngine:
    """Runs in batches that suit the device, and halves them whenever its memory runs out."""

    def __init__(self, network: nn.Module, device: torch.device, precision: str) -> None:
        self.network = network.to(device)
        # Converting again would copy some kernels, and a training run's CUDA graph would go on reading the old ones.
        if not all(p.is_contiguous(memory_format=torch.channels_last) for p in network.parameters() if p.ndim == 4):
            network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.device, self.precision = device, precision
        self.batch_pixels = _CPU_BATCH_PIXELS if device.type == "cpu" else _GPU_BATCH_PIXELS

    def __call__(self, windows: Tensor) -> Tensor:
        pixels = windows.shape[2] * windows.shape[3]
        while True:
            count = max(1, min(len(windows), self.batch_pixels // pixels))
            try:
                return torch.cat([self._forward(batch) for batch in windows.split(count)])
            except torch.OutOfMemoryError:
                if count == 1:
                    raise
                self.batch_pixels = count // 2 * pixels

    def _forward(self, batch: Tensor) -> Tensor:
        with mixed_precision(self.device, self.precision, training=False):
            return self.network(batch.to(memory_format=torch.channels_last)).float().contiguous()


def make_engine(network: nn.Module, channels: int, *, device: torch.device, name: str, precision: str) -> Engine:
    if name == "openvino" and device.type != "cpu":
        raise OptionError(f"The openvino engine runs on the CPU, not on {device}.")
    if name == "openvino" or (name == "auto" and device.type == "cpu" and find_spec("openvino")):
        from medunet_monai.inference.openvino_engine import ConversionError, OpenVinoEngine

        try:
            return OpenVinoEngine(network, channels, precision)
        except ConversionError as error:
            if name == "openvino":
                raise
            logger.warning("%s Using torch, which is slower.", error)
    return TorchEngine(network, device, precision)
