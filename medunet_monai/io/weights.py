"""Torch files: weights and checkpoints."""

import pickle
import zipfile
import zlib
from collections.abc import Mapping
from io import BytesIO
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from medunet_monai.errors import BundleError
from medunet_monai.io.atomic import atomic_path

_DAMAGE = (
    *(OSError, RuntimeError, EOFError, ValueError, LookupError),
    *(pickle.UnpicklingError, zipfile.BadZipFile, zlib.error),
)


def read_tensors(path: Path) -> Any:
    """A torch file's tensors and plain values. No code in it runs."""
    try:
        _verify_checksums(path)
        return torch.load(path, map_location="cpu", weights_only=True)
    except FileNotFoundError as error:
        raise BundleError(f"{path} is missing. Train the bundle, or fetch it again.") from error
    except _DAMAGE as error:
        raise BundleError(f"{path} is damaged, or holds more than tensors. Fetch or train it again.") from error


def _verify_checksums(path: Path) -> None:
    """torch writes a CRC for each tensor, and never reads it. Its older format is no zip, and has none."""
    with path.open("rb") as file:
        if file.read(2) == b"PK":
            with zipfile.ZipFile(file) as archive:
                if damaged := archive.testzip():
                    raise zipfile.BadZipFile(damaged)


def write_tensors(content: Any, path: Path) -> None:
    """Through memory, so that the bytes hold no file name and a full disk is a plain OSError."""
    buffer = BytesIO()
    torch.save(content, buffer)
    with atomic_path(path) as partial:
        partial.write_bytes(buffer.getbuffer())


def half_precision(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A bare state dict at half the size. A tensor that would overflow stays as it is."""

    def halved(tensor: Tensor) -> Tensor:
        return tensor.half() if tensor.is_floating_point() and tensor.half().isfinite().all() else tensor

    return {
        key: halved(value.detach().cpu()).clone(memory_format=torch.contiguous_format) for key, value in weights.items()
    }
