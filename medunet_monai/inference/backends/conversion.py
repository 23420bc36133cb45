"""From a torch network to an OpenVINO graph."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from medunet_monai.bundle.calibration import Calibration
from medunet_monai.inference.backends.eight_bit import EightBit
from medunet_monai.inference.backends.openvino_import import ov, without_telemetry
from medunet_monai.networks.layers import PaddedNetwork
from medunet_monai.networks.tracing import TOLERANCE, ConversionError, checked_conversion
from medunet_monai.plan import Plan

_EIGHT_BIT_TOLERANCE = 0.02  # two runtimes round some values to either side, and the layers after them carry that on


def convert(core: ov.Core, network: nn.Module, plan: Plan, calibration: Calibration | None) -> ov.Model:
    """A graph for one window of any size that the plan allows, checked against torch. 8-bit, if calibrated."""

    def graph(module: nn.Module, example: Tensor) -> ov.Model:
        # This import takes a while, and only a conversion needs it.
        from openvino.frontend.pytorch.ts_decoder import TorchScriptPythonDecoder

        module(example)  # whatever it makes on first use is then a constant
        decoder = TorchScriptPythonDecoder(module, example_input=example, trace_kwargs={"check_trace": False})
        shape = [1, plan.network_channels, *(plan.window if plan.fixed_window else (-1, -1))]
        with without_telemetry():
            return ov.convert_model(decoder, example_input=example, input=shape)

    def run(model: ov.Model, window: np.ndarray) -> np.ndarray:
        settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1, "ENABLE_CPU_PINNING": False}
        return core.compile_model(model, "CPU", settings)(window)[0]

    return checked_conversion(
        _own_copy(network, plan, calibration),
        plan,
        runtime="8-bit OpenVINO" if calibration else "OpenVINO",
        convert=graph,
        run=run,
        tolerance=_EIGHT_BIT_TOLERANCE if calibration else TOLERANCE,
    )


def _own_copy(network: nn.Module, plan: Plan, calibration: Calibration | None) -> nn.Module:
    """The graph shares the copy's memory, so it stays as it is while the caller's network moves or goes on learning."""
    try:
        module: Any = copy.deepcopy(network)
    except (RuntimeError, TypeError) as error:  # such as a tensor with a history, or an open file
        raise ConversionError("The network cannot be copied for OpenVINO.") from error
    module.to("cpu", memory_format=torch.contiguous_format)
    only_pads = isinstance(network, PaddedNetwork) and type(network).forward is PaddedNetwork.forward
    if only_pads and plan.size_multiple % module.size_multiple == 0:
        module.forward = module.logits  # OpenVINO is slow to pad, even by nothing
    return EightBit(module, calibration.convolutions) if calibration else module
