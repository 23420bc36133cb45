"""The former names of `backends`, until the inferer has moved over."""

from types import SimpleNamespace
from typing import Any

from medunet_monai.inference.backends.choice import ENGINES, make_backend
from medunet_monai.inference.backends.choice import Backend as Engine
from medunet_monai.inference.backends.torch_backend import TorchBackend as TorchEngine

__all__ = ["ENGINES", "Engine", "TorchEngine", "make_engine"]


def make_engine(network: Any, channels: int, *, device: Any, name: str, precision: str) -> Engine:
    plan: Any = SimpleNamespace(network_channels=channels, size_multiple=16, fixed_window=False, window=(192, 160))
    return make_backend(network, plan, device=device, engine=name, precision=precision)
