"""Compiled networks on disk. An entry is a checksum and its content, and one that does not add up is never used."""

import hashlib
import inspect
import os
from contextlib import suppress
from pathlib import Path

import torch
from platformdirs import user_cache_path
from torch import nn

import medunet_monai.networks
from medunet_monai.bundle.calibration import weights_digest
from medunet_monai.errors import OutputError
from medunet_monai.io.atomic import atomic_path
from medunet_monai.networks.layers import logits_of
from medunet_monai.plan import Plan

_ENTRIES_KEPT = 32
_CHECKSUM_BYTES = 32
_OUR_CODE = (Path(medunet_monai.networks.__file__).parent, Path(__file__).parent)


def cache_folder() -> Path:
    return Path(os.environ.get("MEDUNET_CACHE") or user_cache_path("medunet_monai")) / "openvino"


def read_entry(key: str) -> bytes | None:
    path = cache_folder() / key
    try:
        with path.open("rb") as file:
            checksum, content = file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    with suppress(OSError):
        os.utime(path)  # the entries that were used longest ago go first
    return content if checksum == _checksum(key, content) else None


def write_entry(key: str, content: bytes) -> None:
    with suppress(OutputError, OSError):  # a read-only or full disk only costs time
        with atomic_path(cache_folder() / key) as partial:
            partial.write_bytes(_checksum(key, content) + content)
        for stale in sorted(cache_folder().iterdir(), key=lambda file: -file.stat().st_mtime)[_ENTRIES_KEPT:]:
            stale.unlink()


def _checksum(key: str, content: bytes) -> bytes:
    digest = hashlib.sha256(key.encode())
    digest.update(content)
    return digest.digest()


def entry_key(network: nn.Module, plan: Plan, *settings: object) -> str:
    """Covers the weights, the layers' options, the code that runs and converts them, and `settings`."""
    shapes = (plan.network_channels, plan.size_multiple, plan.fixed_window and plan.window)
    digest = hashlib.sha256(repr((torch.__version__, weights_digest(network), shapes, settings, network)).encode())
    for module in network.modules():
        options = [item for item in vars(module).items() if type(item[1]) in (bool, int, float, str)]
        digest.update(repr(options).encode())
    sources = {file for folder in _OUR_CODE for file in folder.glob("*.py")}
    foreign = {type(module) for module in network.modules() if not _is_plain(module)}
    for kind in foreign:
        with suppress(OSError, TypeError):  # a class typed into a console has no file
            sources.add(Path(inspect.getfile(kind)))
    for file in sorted(sources):
        with suppress(OSError):
            digest.update(file.read_bytes())
    if foreign:
        digest.update(_behaviour(network, plan))
    return digest.hexdigest()


def _is_plain(module: nn.Module) -> bool:
    """Whether torch's version and our own files say all that a layer does."""
    known = type(module).__module__.startswith(("torch.nn.", "medunet_monai.networks."))
    return known and "forward" not in vars(module) and not (module._forward_hooks or module._forward_pre_hooks)


def _behaviour(network: nn.Module, plan: Plan) -> bytes:
    """Someone else's layer may call code in any file. A change there shows in what it makes of a fixed window."""
    window = torch.rand(1, plan.network_channels, *plan.window, generator=torch.Generator().manual_seed(0))
    device = next((tensor.device for tensor in network.parameters()), None)
    with torch.no_grad():
        return logits_of(network(window.to(device))).float().cpu().numpy().tobytes()
