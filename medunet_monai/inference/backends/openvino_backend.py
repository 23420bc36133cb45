"""The CPU engine. A network is converted once, and cached under the hash of its weights."""

import hashlib
import inspect
import os
import sys
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from platformdirs import user_cache_path
from torch import Tensor, nn

from medunet_monai import __version__
from medunet_monai.devices import has_native_bf16
from medunet_monai.errors import OutputError
from medunet_monai.io.atomic import atomic_path
from medunet_monai.networks.layers import PaddedNetwork
from medunet_monai.networks.tracing import ConversionError
from medunet_monai.plan import Plan

# OpenVINO reports its own import unless told first. Without its telemetry package it uses a stub that does nothing.
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
import openvino as ov  # noqa: E402

_CACHED_NETWORKS = 32


class OpenVinoBackend:
    """Each core takes whole windows in turn, which keeps a window's maps in that core's cache."""

    def __init__(self, network: nn.Module, plan: Plan, precision: str) -> None:
        core = ov.Core()
        bf16 = precision == "auto" and has_native_bf16(torch.device("cpu"))
        threads = torch.get_num_threads()
        settings = {
            "INFERENCE_PRECISION_HINT": "bf16" if bf16 else "f32",
            "INFERENCE_NUM_THREADS": threads,
            "NUM_STREAMS": threads,
            "ENABLE_CPU_PINNING": False,  # other commands may be running too
        }
        self.queue = ov.AsyncInferQueue(
            core.compile_model(_cached(core, network, plan.network_channels), "CPU", settings)
        )
        self.queue.set_callback(_keep_result)

    def __call__(self, windows: Tensor) -> Tensor:
        results: list[Any] = [None] * len(windows)
        for index, window in enumerate(windows.contiguous().numpy()):
            self.queue.start_async(window[None], (results, index))
        self.queue.wait_all()
        return torch.from_numpy(np.concatenate(results))


def _keep_result(request: ov.InferRequest, place: tuple[list[Any], int]) -> None:
    place[0][place[1]] = request.get_output_tensor().data.copy()


def cache_folder() -> Path:
    return Path(os.environ.get("MEDUNET_CACHE") or user_cache_path("medunet_monai")) / "openvino"


def _cached(core: ov.Core, network: nn.Module, channels: int) -> ov.Model:
    graph = cache_folder() / f"{_fingerprint(network)}.xml"
    with suppress(RuntimeError):  # absent or damaged
        return core.read_model(graph)
    model = _convert(core, network, channels)
    with suppress(OutputError, OSError, RuntimeError):  # a read-only home only costs time
        with atomic_path(graph) as partial_graph, atomic_path(graph.with_suffix(".bin")):
            ov.save_model(model, partial_graph, compress_to_fp16=False)
        for stale in sorted(graph.parent.iterdir(), key=lambda file: -file.stat().st_mtime)[2 * _CACHED_NETWORKS :]:
            stale.unlink()
    return model


def _fingerprint(network: nn.Module) -> str:
    """Covers the weights, the layers' settings and the code that runs them."""
    digest = hashlib.sha256(f"{__version__} {ov.__version__} {network}".encode())
    for module in network.modules():
        digest.update(
            repr([item for item in vars(module).items() if type(item[1]) in (bool, int, float, str)]).encode()
        )
    for kind in dict.fromkeys(type(module) for module in network.modules()):
        with suppress(OSError, TypeError):  # a class typed into a console has no file
            digest.update(Path(inspect.getfile(kind)).read_bytes())
    for tensor in network.state_dict().values():
        digest.update(tensor.cpu().contiguous().numpy().data)
    return digest.hexdigest()


class _Unpadded(nn.Module):
    """Windows come in sizes that need no padding, and OpenVINO is slow to pad even by nothing."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor) -> Tensor:
        return self.network.logits(x) if isinstance(self.network, PaddedNetwork) else self.network(x)


def _convert(core: ov.Core, network: nn.Module, channels: int) -> ov.Model:
    """Tracing can freeze an image size into the graph, so the result is checked at another size."""
    generator = torch.Generator().manual_seed(0)
    example, probe = (torch.rand(1, channels, *size, generator=generator) for size in ((64, 64), (96, 32)))
    name = type(network).__name__
    try:
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")
            traced = torch.jit.trace(_Unpadded(network.cpu()), example, check_trace=False)
            model = ov.convert_model(traced, example_input=example, input=[1, channels, -1, -1])
            expected = network(probe).numpy()
        found = core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(probe.numpy())[0]
    except Exception as error:  # the converter has no common error type
        raise ConversionError(f"OpenVINO cannot convert {name} ({type(error).__name__}).") from error
    if found.shape != expected.shape or np.abs(found - expected).max() > 1e-3 * (1 + np.abs(expected).max()):
        raise ConversionError(f"OpenVINO's conversion of {name} gives other results than torch.")
    return model
