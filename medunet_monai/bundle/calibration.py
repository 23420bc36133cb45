"""What 8-bit inference needs beside the weights: the ranges of the network's activations. It holds no pixels."""

import hashlib
from pathlib import Path
from typing import Literal, Self

import torch
from pydantic import BaseModel, ConfigDict, FiniteFloat, ValidationError, model_validator
from torch import nn

from medunet_monai.errors import BundleError
from medunet_monai.io.atomic import write_text

CALIBRATION = "models/calibration.json"
ALLOWED_LOSS = 0.002  # of mean Dice
_ATTRIBUTE = "medunet_calibration"


class Ranges(BaseModel):
    """The least and the greatest value of each channel. Every range includes 0, which pads."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    low: tuple[FiniteFloat, ...]
    high: tuple[FiniteFloat, ...]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.low) != len(self.high) or not max(self.low) <= 0 <= min(self.high):
            raise ValueError("each channel needs a low and a high value, on either side of 0")
        return self


class Calibration(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    format_version: Literal[1] = 1
    weights_sha256: str
    dice_fp32: FiniteFloat | None = None  # on the same validation cases, if there were any
    dice_int8: FiniteFloat | None = None
    windows: Ranges
    convolutions: dict[str, Ranges]  # of each one's input

    @property
    def lossless(self) -> bool:
        if self.dice_fp32 is None or self.dice_int8 is None:
            return False
        return self.dice_int8 >= self.dice_fp32 - ALLOWED_LOSS

    def write(self, bundle_root: Path) -> None:
        write_text(bundle_root / CALIBRATION, self.model_dump_json() + "\n")

    def attach(self, network: nn.Module) -> None:
        """The network carries it to whichever backend runs it."""
        setattr(network, _ATTRIBUTE, self)


def weights_digest(network: nn.Module) -> str:
    """Of the values alone: the same on any device, in any memory layout."""
    digest = hashlib.sha256()
    for tensor in network.state_dict().values():
        digest.update(tensor.cpu().flatten().contiguous().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def attach_calibration(network: nn.Module, bundle_root: str | Path) -> None:
    """Give a network its bundle's calibration, if there is one."""
    path = Path(bundle_root) / CALIBRATION
    if path.exists():
        try:
            Calibration.model_validate_json(path.read_bytes()).attach(network)
        except (OSError, ValidationError) as error:
            raise BundleError(f"{path} is damaged. Fetch the bundle again, or delete that file.") from error


def calibration_of(network: nn.Module) -> Calibration | None:
    """The attached calibration, unless it was made for other weights than the network now has."""
    calibration = getattr(network, _ATTRIBUTE, None)
    return calibration if calibration and calibration.weights_sha256 == weights_digest(network) else None
