"""A bundle's plan and weights, checked against each other before any image is read."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from medunet_monai import __version__
from medunet_monai.bundle.layout import PLAN, WEIGHTS, read_metadata
from medunet_monai.errors import BundleError
from medunet_monai.io.weights import read_tensors
from medunet_monai.plan import Plan


def load_plan(bundle_root: str | Path, overrides: Mapping[str, Any] | None = None) -> Plan:
    read_metadata(Path(bundle_root))
    Plan.check_names(overrides or {})
    return Plan(**vars(Plan.load(Path(bundle_root) / PLAN)) | dict(overrides or {}))


def read_weights(bundle_root: str | Path) -> dict[str, Tensor]:
    path = Path(bundle_root) / WEIGHTS
    weights = read_tensors(path)
    if not isinstance(weights, dict) or not all(isinstance(tensor, Tensor) for tensor in weights.values()):
        raise BundleError(f"{path} is not a bare state dict. Save `network.state_dict()` there.")
    if not all(tensor.isfinite().all() for tensor in weights.values()):
        raise BundleError(f"{path} holds weights that are not finite. Train the bundle again.")
    return weights


def misfits(network: nn.Module, weights: Mapping[str, Tensor]) -> list[str]:
    own = network.state_dict()
    return [
        key
        for key in {**own, **weights}
        if key not in own or key not in weights or own[key].shape != weights[key].shape
    ]


def load_network(*, network: nn.Module, bundle_root: str | Path, plan: Plan) -> nn.Module:
    """The network with every one of the bundle's weights, or an error."""
    weights = read_weights(bundle_root)
    if unfit := misfits(network, weights):
        raise BundleError(
            f"{Path(bundle_root) / WEIGHTS} is for another network or class count: {len(unfit)} tensors do not fit, "
            f"such as {unfit[0]}. Use the weights that this bundle was trained with."
        )
    network.load_state_dict(weights)
    try:
        with torch.no_grad():
            classes = network.eval()(torch.zeros(1, plan.network_channels, 32, 32)).shape[1]
    except RuntimeError as error:
        raise BundleError(f"{bundle_root}: its network does not take the plan's channels.") from error
    if classes != plan.classes:
        raise BundleError(f"{bundle_root}: its network gives {classes} classes, but its plan names {plan.classes}.")
    return network


def provenance(*, bundle_root: str | Path, config: Mapping[str, Any], ensemble: Sequence[Any] = ()) -> dict[str, Any]:
    """What a case's record says of how it was made. A change in any of it makes a rerun do the case again."""
    digest = hashlib.sha256((Path(bundle_root) / WEIGHTS).read_bytes())
    for _, member in ensemble:
        for tensor in member.state_dict().values():
            digest.update(tensor.cpu().contiguous().numpy().data)
    settings = {key: config[key] for key in ("engine", "precision", "tta", "plan_overrides")}
    pipeline = repr([config[key] for key in ("network_def", "preprocessing", "inferer", "postprocessing")])
    return {
        "bundle": Path(bundle_root).resolve().name,
        "weights_sha256": digest.hexdigest(),
        "version": __version__,
        "settings": settings
        | {"ensemble": len(ensemble), "pipeline": hashlib.sha256(pipeline.encode()).hexdigest()[:16]},
    }
