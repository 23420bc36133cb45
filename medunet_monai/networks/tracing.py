"""Handing a network to another runtime, and checking that it still gives torch's results there."""

import warnings
from collections.abc import Callable
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from medunet_monai.errors import BundleError
from medunet_monai.networks.layers import logits_of
from medunet_monai.plan import Plan

Converted = TypeVar("Converted")
TOLERANCE = 1e-3  # for the root mean square error, as a share of the largest logit


class ConversionError(BundleError):
    """Another runtime cannot run this network."""


class _OneOutput(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor) -> Tensor:
        return logits_of(self.network(x))


def checked_conversion(
    network: nn.Module,
    plan: Plan,
    *,
    runtime: str,
    convert: Callable[[nn.Module, Tensor], Converted],
    run: Callable[[Converted, np.ndarray], np.ndarray],
    batch: int = 1,
    tolerance: float = TOLERANCE,
) -> Converted:
    """What `convert` makes of a network that is on the CPU, and one example window. The network is left in eval mode.

    Tracing can freeze a size into the graph, so `run` gets `batch` windows of another size that the plan allows.
    """
    step, generator = plan.size_multiple, torch.Generator().manual_seed(0)
    example_size, probe_size = [plan.window] * 2 if plan.fixed_window else [(4 * step, 4 * step), (6 * step, 2 * step)]
    example = torch.rand(1, plan.network_channels, *example_size, generator=generator)
    probe = torch.rand(batch, plan.network_channels, *probe_size, generator=generator)
    module = _OneOutput(network).eval()
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            converted = convert(module, example)
            expected, found = module(probe).numpy(), run(converted, probe.numpy())
    except Exception as error:  # converters have no common error type
        raise ConversionError(f"The network cannot be converted for {runtime} ({type(error).__name__}).") from error
    # Not the largest error: where a network chooses between near ties, as SegNet's pooling does, a few pixels differ.
    limit = tolerance * (1 + np.abs(expected).max())
    if found.shape != expected.shape or not np.sqrt(np.square(found - expected).mean()) <= limit:
        raise ConversionError(f"The network gives other results in {runtime} than in torch.")
    return converted
