"""The backend for CPUs."""

import os
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from medunet_monai.bundle.calibration import Calibration
from medunet_monai.devices import CPU, has_native_bf16, instruction_cap
from medunet_monai.inference.backends.cache import entry_key, read_entry, write_entry
from medunet_monai.inference.backends.conversion import convert
from medunet_monai.inference.backends.openvino_import import ov
from medunet_monai.inference.backends.torch_backend import TorchBackend
from medunet_monai.plan import Plan


@cache
def _core() -> ov.Core:
    """One for the life of the process: a forked child that freed its parent's would wait for threads that it lacks."""
    return ov.Core()


class OpenVinoBackend:
    """Each core takes whole windows in turn, which keeps a window's maps in that core's cache.

    Given a calibration it computes in 8 bits. Otherwise `precision` is `fp32`, or `auto` for bf16 where that is native.
    """

    def __init__(self, network: nn.Module, plan: Plan, precision: str, calibration: Calibration | None = None) -> None:
        self.network, self.precision, self._process = network, precision, os.getpid()
        bf16 = precision == "auto" and not calibration and has_native_bf16(CPU)
        self._compiled = _compiled(network, plan, calibration, "bf16" if bf16 else "f32")

    def __call__(self, windows: Tensor) -> Tensor:
        if os.getpid() != self._process:  # forked: OpenVINO's threads stayed with the parent
            return TorchBackend(self.network, CPU, self.precision)(windows)
        # All are queued at once, so that no core waits for Python between two windows.
        requests = [self._compiled.create_infer_request() for _ in range(len(windows))]
        for request, window in zip(requests, windows.detach().contiguous().numpy(), strict=True):
            request.start_async(window[None])
        for request in requests:
            request.wait()
        return torch.from_numpy(np.concatenate([request.get_output_tensor().data for request in requests]))


def _compiled(network: nn.Module, plan: Plan, calibration: Calibration | None, floats: str) -> ov.CompiledModel:
    core, threads = _core(), torch.get_num_threads()
    settings = {
        "INFERENCE_PRECISION_HINT": floats,
        "INFERENCE_NUM_THREADS": threads,
        "NUM_STREAMS": threads,
        "ENABLE_CPU_PINNING": False,  # other commands may be running too
    }
    # A compiled network suits one kind of processor, and machines may share a home folder.
    processor = (sorted(name for name, has in torch.cpu.get_capabilities().items() if has is True), instruction_cap())
    key = entry_key(network, plan, ov.__version__, processor, floats, calibration and calibration.convolutions)
    if content := read_entry(key):
        return core.import_model(content, "CPU", settings)
    compiled = core.compile_model(convert(core, network, plan, calibration), "CPU", settings)
    write_entry(key, compiled.export_model().getvalue())
    return compiled
