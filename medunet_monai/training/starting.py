"""The weights that a run starts from."""

import logging
from dataclasses import replace

import torch
from torch import Tensor, nn

from medunet_monai.bundle.layout import WEIGHTS
from medunet_monai.bundle.load import misfits, read_weights
from medunet_monai.class_names import match_classes
from medunet_monai.devices import choose_device
from medunet_monai.errors import BundleError
from medunet_monai.networks.encoders import load_pretrained
from medunet_monai.plan import Plan
from medunet_monai.training.network import build_network
from medunet_monai.training.run import TrainingRun

_NEW_CLASS_HANDICAP = 3.0  # in logits, below the background: a new class starts out nowhere, and takes no organ's place
logger = logging.getLogger(__name__)


def new_network(*, run: TrainingRun, device: str | torch.device, he_initialisation: bool = False) -> nn.Module:
    """The network to train: seeded or, in fine-tuning, with the bundle's weights."""
    network = build_network(run.config, run.plan, seed=run.seed)
    generator = torch.Generator().manual_seed(run.seed)
    for layer in network.modules() if he_initialisation else ():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
            # A deconvolution's weight holds its inputs where a convolution's holds its outputs.
            nn.init.kaiming_normal_(layer.weight, mode="fan_out" if layer.transposed else "fan_in", generator=generator)
    if run.starting_plan:
        _inherit_weights(network, run, run.starting_plan)
    elif not run.resumes:
        load_pretrained(network)
    network.to(choose_device(device))
    if all(tensor.ndim <= 4 for tensor in network.state_dict().values()):
        network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    return network


def _inherit_weights(network: nn.Module, run: TrainingRun, before: Plan) -> None:
    weights, own, plan = read_weights(run.bundle_root), network.state_dict(), run.plan

    def tied_to(**changes: object) -> list[str]:
        """The tensors whose shape follows a field of the plan: found by changing it, so any network will do."""
        return misfits(build_network(run.config, replace(plan, **changes)), own)  # type: ignore[arg-type]

    if before.network_channels != plan.network_channels:
        weights |= {key: own[key] for key in tied_to(channels=plan.channels + 1)}
        logger.info("The channels differ from the bundle's, so its first layers are replaced.")
    if not run.keeps_head or before.classes != plan.classes:
        head = tied_to(class_names=(*plan.class_names, "one more"), volumes_ml=(), label_values=())
        if run.keeps_head:
            weights |= {key: _widened(weights[key], own[key]) for key in head if key in weights}
            places = match_classes(plan.class_names, before.class_names)
            added = [name for name, place in zip(plan.class_names, places, strict=True) if place is None]
            logger.info("The bundle's classes are kept, and these are added: %s.", ", ".join(added))
        else:
            weights |= {key: own[key] for key in head}
            logger.info("The bundle's head is replaced by one for the new classes.")
    if unfit := misfits(network, weights):
        raise BundleError(f"{run.bundle_root / WEIGHTS} is for another network: {min(unfit)} does not fit.")
    network.load_state_dict(weights)
    logger.info("Fine-tuning from the weights of %s.", run.bundle_root.name)


def _widened(old: Tensor, fresh: Tensor) -> Tensor:
    """A head's tensor with room for more classes after the old ones. Each starts as a fainter background."""
    axes = [axis for axis, sizes in enumerate(zip(old.shape, fresh.shape, strict=False)) if sizes[0] != sizes[1]]
    widened = old.float()
    for axis in axes:
        added = widened.narrow(axis, 0, 1).repeat_interleave(max(0, fresh.shape[axis] - old.shape[axis]), dim=axis)
        widened = torch.cat([widened, added], dim=axis)
    is_bias = old.ndim == 1 and not bool((fresh == 1).all())  # scales and variances start at 1
    if is_bias:
        widened[len(old) :] -= _NEW_CLASS_HANDICAP
    return widened
