"""Which backend a network gets."""

import logging
from collections.abc import Callable
from importlib.util import find_spec

import torch
from torch import Tensor, nn

from medunet_monai.errors import OptionError
from medunet_monai.inference.backends.torch_backend import TorchBackend
from medunet_monai.networks.tracing import ConversionError
from medunet_monai.plan import Plan

ENGINES = ("auto", "openvino", "torch")
PRECISIONS = ("auto", "fp32", "int8")
Backend = Callable[[Tensor], Tensor]  # from windows (N, channels, rows, columns) to float32 logits
logger = logging.getLogger(__name__)


def check_options(*, device: torch.device, engine: str, precision: str) -> None:
    for name, value, allowed in (("engine", engine, ENGINES), ("precision", precision, PRECISIONS)):
        if value not in allowed:
            raise OptionError(f"{name} must be one of {', '.join(allowed)}, not {value!r}.")
    if engine == "openvino" and device.type != "cpu":
        raise OptionError(f"The openvino engine runs on the CPU, not on {device}.")
    if precision == "int8" and (engine == "torch" or device.type != "cpu"):
        raise OptionError("precision int8 needs the openvino engine, on the CPU. Pass --device cpu --engine openvino.")


def make_backend(network: nn.Module, plan: Plan, *, device: torch.device, engine: str, precision: str) -> Backend:
    """For a network in eval mode. Windows must be multiples of the plan's `size_multiple`, or its fixed window."""
    check_options(device=device, engine=engine, precision=precision)
    required = engine == "openvino" or precision == "int8"
    if required or (engine == "auto" and device.type == "cpu" and find_spec("openvino")):
        from medunet_monai.inference.backends.openvino_backend import OpenVinoBackend

        try:
            return OpenVinoBackend(network, plan, precision)
        except ConversionError as error:
            if required:
                raise
            logger.warning("%s Using torch, which is slower.", error)
    return TorchBackend(network, device, precision)
