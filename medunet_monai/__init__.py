"""MU-Net and MEDU-Net+ as MONAI bundles.

Names load on first use, so that `medunet --help` and file handling never wait for torch.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Stored bundles name these as `_target_`, so an entry may move between modules but keeps its name.
COMPONENTS = {
    "MUNet": "networks.mu_net",
    "MEDUNetPlus": "networks.medu_net",
    "MultiResUNet": "networks.multires_unet",
    "GDLFocalLoss": "losses",
}
_API = {
    "MedunetError": "errors",
    "Plan": "plan",
    "load_image": "io.tensor",
}
__all__ = [*COMPONENTS, *_API]


def __getattr__(name: str) -> Any:
    module = COMPONENTS.get(name) or _API.get(name)
    if module is None:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{module}"), name)
