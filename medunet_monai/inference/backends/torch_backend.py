"""The backend for GPUs, and for whatever OpenVINO cannot run."""

import torch
from torch import Tensor, nn

from medunet_monai.devices import mixed_precision
from medunet_monai.networks.layers import logits_of

_GPU_BATCH_PIXELS = 2**21
_CPU_BATCH_PIXELS = 2**16  # larger batches leave the cache


class TorchBackend:
    """Runs in batches that suit the device, and halves them whenever its memory runs out."""

    def __init__(self, network: nn.Module, device: torch.device, precision: str) -> None:
        self.network = network.to(device)
        # Converting again would copy some kernels, and a training run's CUDA graph would go on reading the old ones.
        if not all(p.is_contiguous(memory_format=torch.channels_last) for p in network.parameters() if p.ndim == 4):
            network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.device, self.precision = device, "auto" if precision == "auto" else "fp32"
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
            return logits_of(self.network(batch.to(memory_format=torch.channels_last))).float().contiguous()
