"""What 8-bit inference needs beside the weights: the ranges of the network's activations. It holds no pixels."""

import hashlib
from pathlib import Path
from typing import Literal

import torch
from pydantic import BaseModel, ConfigDict, FiniteFloat, ValidationError
from torch import nn

from medunet_monai.errors import BundleError

CALIBRATION = "models/calibration.json"
_ATTRIBUTE = "medunet_calibration"


class Calibration(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    format_version: Literal[1] = 1
    weights_sha256: str
    ranges: dict[str, tuple[list[FiniteFloat], list[FiniteFloat]]]


def weights_digest(network: nn.Module) -> str:
    """Of the values alone: the same on any device, in any memory layout."""
    digest = hashlib.sha256()
    for tensor in network.state_dict().values():
        digest.update(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def attach_calibration(network: nn.Module, bundle_root: str | Path) -> None:
    """Let a network carry its bundle's calibration, if there is one, to whichever backend runs it."""
    path = Path(bundle_root) / CALIBRATION
    if path.exists():
        try:
            setattr(network, _ATTRIBUTE, Calibration.model_validate_json(path.read_bytes()))
        except (OSError, ValidationError) as error:
            raise BundleError(f"{path} is damaged. Fetch the bundle again, or delete that file.") from error
