"""The network that a run starts from."""

import logging
from collections.abc import Mapping
from typing import Any

import torch
from monai.bundle import ConfigParser
from torch import nn

from medunet_monai.bundle.layout import WEIGHTS
from medunet_monai.bundle.load import load_plan, misfits, read_weights
from medunet_monai.devices import choose_device
from medunet_monai.errors import BundleError
from medunet_monai.plan import Plan
from medunet_monai.training.run import TrainingRun

logger = logging.getLogger(__name__)


def definition_for(config: Mapping[str, Any], plan: Plan) -> dict[str, Any]:
    """A config's `network_def` with the plan's channels and classes."""
    return {**config["network_def"], "in_channels": plan.network_channels, "out_channels": plan.classes}


def new_network(
    *, run: TrainingRun, device: str | torch.device, finetune: bool = False, he_initialisation: bool = False
) -> nn.Module:
    """The network to train: seeded, or with `finetune`, starting from the bundle's own weights."""
    torch.manual_seed(run.seed)
    network = _build(run.config, definition_for(run.config, run.plan))
    for layer in network.modules() if he_initialisation else ():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
            # A deconvolution's weight holds its inputs where a convolution's holds its outputs.
            nn.init.kaiming_normal_(layer.weight, mode="fan_out" if layer.transposed else "fan_in")
    if finetune:
        _inherit_weights(network, run)
    return network.to(choose_device(device), memory_format=torch.channels_last)  # type: ignore[call-overload]


def _build(config: Mapping[str, Any], definition: Mapping[str, Any]) -> nn.Module:
    return ConfigParser({**config, "network_def": definition}).get_parsed_content("network_def")


def _inherit_weights(network: nn.Module, run: TrainingRun) -> None:
    weights, before = read_weights(run.bundle_root), load_plan(run.bundle_root)

    def tied_to(option: str) -> set[str]:
        """The tensors whose shape follows an option: found by changing it, so any network will do."""
        definition = definition_for(run.config, run.plan)
        return set(misfits(_build(run.config, definition | {option: definition[option] + 1}), network.state_dict()))

    fresh: set[str] = set()
    if before.class_names != run.plan.class_names:
        fresh |= tied_to("out_channels")
        logger.info("The classes differ from the bundle's, so its head is replaced.")
    if before.network_channels != run.plan.network_channels:
        fresh |= tied_to("in_channels")
        logger.info("The channels differ from the bundle's, so its first layers are replaced.")
    if unfit := set(misfits(network, weights)) - fresh:
        raise BundleError(f"{run.bundle_root / WEIGHTS} is for another network: {min(unfit)} does not fit.")
    network.load_state_dict({key: value for key, value in weights.items() if key not in fresh}, strict=False)
    logger.info("Fine-tuning from the weights of %s.", run.bundle_root.name)
