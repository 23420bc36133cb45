"""Preparing a bundle for 8-bit inference, when it is written."""

import copy
import logging
import math
from collections.abc import Callable
from pathlib import Path

import torch
from pydantic import ValidationError
from torch import Tensor, nn

from medunet_monai.bundle.calibration import CALIBRATION, Calibration, weights_digest
from medunet_monai.devices import has_fast_int8
from medunet_monai.inference.backends.choice import has_openvino
from medunet_monai.inference.backends.eight_bit import channel_ranges, measure_ranges
from medunet_monai.io.weights import half_precision
from medunet_monai.networks.tracing import ConversionError

# Takes a network and a `precision`. Gives the mean Dice of some validation cases, segmented on the CPU with both.
Score = Callable[[nn.Module, str], float | None]
logger = logging.getLogger(__name__)


def calibrate_bundle(root: Path, *, network: nn.Module, windows: Tensor, score: Score | None) -> Calibration | None:
    """Measure the network on pre-processed `windows`, score it with and without 8 bits, and write both to the bundle.

    The network is left as it is. Without a `score`, predictions use 8 bits only on request. A network that cannot run
    in 8 bits gets no calibration.
    """
    (root / CALIBRATION).unlink(missing_ok=True)
    stored = copy.deepcopy(network).cpu().eval()
    stored.load_state_dict(half_precision(network.state_dict()))
    windows = windows.detach().as_subclass(Tensor).to("cpu", torch.float32, memory_format=torch.channels_last)
    try:
        calibration = Calibration(
            weights_sha256=weights_digest(stored),
            windows=channel_ranges(windows),
            convolutions=measure_ranges(stored, windows),
        )
        if not calibration.convolutions:
            return None
        if score and has_openvino() and has_fast_int8():
            calibration.attach(stored)
            dice = {f"dice_{precision}": score(stored, precision) for precision in ("int8", "fp32")}
            if all(value is not None and math.isfinite(value) for value in dice.values()):
                calibration = Calibration.model_validate(dict(calibration) | dice)
    except (ConversionError, ValidationError):  # the second, for activations that are not finite
        logger.info("This network cannot run in 8 bits.")
        return None
    calibration.write(root)
    return calibration
