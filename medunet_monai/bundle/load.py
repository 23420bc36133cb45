"""A bundle's plan and weights, checked against each other before any image is read."""

import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from medunet_monai.bundle.calibration import attach_calibration
from medunet_monai.bundle.layout import PLAN, WEIGHTS, read_metadata
from medunet_monai.errors import BundleError
from medunet_monai.io.weights import read_tensors
from medunet_monai.networks.layers import logits_of
from medunet_monai.plan import Plan


def load_plan(bundle_root: str | Path, overrides: Mapping[str, Any] | None = None) -> Plan:
    """`bundle_root` is a bundle's folder or, in MONAI Deploy, the TorchScript file that `ckpt_export` made of it."""
    root = Path(bundle_root)
    Plan.check_names(overrides or {})
    if root.is_file():
        plan = _plan_in_torchscript(root)
    else:
        read_metadata(root)
        plan = Plan.load(root / PLAN)
    return Plan(**vars(plan) | dict(overrides or {}))


def _plan_in_torchscript(path: Path) -> Plan:
    try:
        with zipfile.ZipFile(path) as archive:
            extras = {Path(name).name: name for name in archive.namelist() if Path(name).parent.name == "extra"}
            if "plan.json" in extras:
                return Plan.from_dict(json.loads(archive.read(extras["plan.json"])), path)
            return Plan.from_dict(json.loads(archive.read(extras["metadata.json"]))["plan"], path)
    except (OSError, ValueError, LookupError, zipfile.BadZipFile) as error:
        advice = "Give ckpt_export both configs/inference.json and configs/plan.json as its config_file."
        raise BundleError(f"{path} is no bundle's folder, and holds no plan. {advice}") from error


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
    attach_calibration(network, bundle_root)
    # The smallest window that leaves a normalisation layer more than one pixel at the coarsest level.
    size = plan.window if plan.fixed_window else (2 * plan.size_multiple,) * 2
    try:
        with torch.no_grad():
            classes = logits_of(network.eval()(torch.zeros(1, plan.network_channels, *size))).shape[1]
    except (RuntimeError, ValueError, AssertionError) as error:
        raise BundleError(
            f"{bundle_root}: its network does not take the plan's channels ({plan.network_channels}) at "
            f"{size[0]} × {size[1]} pixels. Check the plan's channels, size_multiple and fixed_window."
        ) from error
    if classes != plan.classes:
        raise BundleError(f"{bundle_root}: its network gives {classes} classes, but its plan names {plan.classes}.")
    return network
