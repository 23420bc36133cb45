"""Which backend a network gets, and in which number format."""

import logging
import os
import sys
from collections.abc import Callable
from functools import cache, partial
from importlib.util import find_spec

import torch
from torch import Tensor, nn

from medunet_monai.bundle.calibration import CALIBRATION, Ranges, calibration_of
from medunet_monai.devices import CPU, has_fast_int8
from medunet_monai.errors import OptionError
from medunet_monai.inference.backends.torch_backend import TorchBackend
from medunet_monai.networks.tracing import ConversionError
from medunet_monai.plan import Plan

ENGINES = ("auto", "openvino", "torch")
PRECISIONS = ("auto", "fp32", "int8")
Backend = Callable[[Tensor], Tensor]  # from windows (N, channels, rows, columns) to float32 logits
_MARGIN = 0.5  # how far past the calibrated values a window may reach, as a share of their span
logger = logging.getLogger(__name__)
_forked_after_openvino = False


def _note_fork() -> None:
    global _forked_after_openvino
    _forked_after_openvino = "openvino" in sys.modules


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_note_fork)


def has_openvino() -> bool:
    """It hangs or crashes in a process that was forked after it was loaded."""
    return not _forked_after_openvino and find_spec("openvino") is not None


def check_options(*, device: torch.device, engine: str, precision: str) -> None:
    for name, value, allowed in (("engine", engine, ENGINES), ("precision", precision, PRECISIONS)):
        if value not in allowed:
            raise OptionError(f"{name} must be one of {', '.join(allowed)}, not {value!r}.")
    if engine == "openvino" and device.type != "cpu":
        raise OptionError(f"The openvino engine runs on the CPU, not on {device}.")
    if precision == "int8" and (engine == "torch" or device.type != "cpu"):
        raise OptionError("precision int8 needs the openvino engine, on the CPU. Pass --device cpu --engine openvino.")
    if (engine == "openvino" or precision == "int8") and find_spec("openvino") is None:
        raise OptionError("OpenVINO is not installed. Leave engine and precision at auto.")


def make_backend(network: nn.Module, plan: Plan, *, device: torch.device, engine: str, precision: str) -> Backend:
    """For a network in eval mode. Windows must be multiples of the plan's `size_multiple`, or its fixed window."""
    check_options(device=device, engine=engine, precision=precision)
    if engine != "torch" and device.type == "cpu" and has_openvino():
        try:
            return _on_openvino(network, plan, precision)
        except ConversionError as error:
            if engine == "openvino" or precision == "int8":
                raise
            logger.warning("%s Using torch, which is slower.", error)
    return TorchBackend(network, device, precision)


def _on_openvino(network: nn.Module, plan: Plan, precision: str) -> Backend:
    from medunet_monai.inference.backends.openvino_backend import OpenVinoBackend

    build = partial(OpenVinoBackend, network, plan, precision)
    calibration = None if precision == "fp32" else calibration_of(network)
    if precision == "int8":
        if not calibration:
            raise OptionError(f"precision int8 needs a bundle with a {CALIBRATION} for its weights. Leave it at auto.")
        return build(calibration)
    if calibration and calibration.lossless and has_fast_int8():
        try:
            eight_bit = build(calibration)
        except ConversionError as error:
            logger.warning("%s Going on without 8 bits.", error)
        else:
            in_floats = partial(make_backend, network, plan, device=CPU, engine="auto", precision="fp32")
            return partial(_by_range, calibration.windows, eight_bit, cache(in_floats))
    return build()


def _by_range(ranges: Ranges, eight_bit: Backend, floating: Callable[[], Backend], windows: Tensor) -> Tensor:
    """Values far from those of the calibration, as after a change of pre-processing, would be clipped in 8 bits."""
    low, high = torch.tensor(ranges.low), torch.tensor(ranges.high)
    margin = _MARGIN * (high - low)
    familiar = ((windows.amin((2, 3)) >= low - margin) & (windows.amax((2, 3)) <= high + margin)).all(1)
    if familiar.all():
        return eight_bit(windows)
    logits = floating()(windows)
    if familiar.any():  # so that a window's result does not depend on those beside it
        logits[familiar] = eight_bit(windows[familiar])
    return logits
