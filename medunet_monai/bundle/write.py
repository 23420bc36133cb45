"""The one writer of bundles: training runs and the shipped bundles both come from here."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from medunet_monai.bundle import layout
from medunet_monai.bundle.card import licence_text, model_card
from medunet_monai.bundle.metadata import inert
from medunet_monai.bundle.recipe import bundle_configs
from medunet_monai.io.atomic import write_text
from medunet_monai.io.weights import half_precision, write_tensors
from medunet_monai.plan import FORMAT_VERSION, Plan

_LINE = 120


def bundle_texts(recipe: Mapping[str, Any], plan: Plan, metadata: Mapping[str, Any]) -> dict[str, str]:
    """Every file but the weights, by path. The metadata comes last: it is what marks a folder as a bundle."""
    configs = {name: readable_json(config) for name, config in bundle_configs(recipe).items()} | {
        "plan.json": readable_json(plan.to_dict()),
        "logging.conf": (layout.TEMPLATES / "logging.conf").read_text(encoding="utf-8"),
        # A TorchScript export carries the metadata, but not plan.json.
        "metadata.json": readable_json({**metadata, "format_version": FORMAT_VERSION, "plan": inert(plan.to_dict())}),
    }
    return {
        layout.CARD: model_card(metadata, plan),
        layout.LICENSE: licence_text(metadata),
        **{name: configs[name] for name in layout.COPIED_TO_ROOT},
        **{f"configs/{name}": text for name, text in configs.items()},
    }


def write_bundle(
    root: Path, *, recipe: Mapping[str, Any], plan: Plan, metadata: Mapping[str, Any], weights: Mapping[str, Tensor]
) -> None:
    write_tensors(half_precision(weights), root / layout.WEIGHTS)
    for name, text in bundle_texts(recipe, plan, metadata).items():
        write_text(root / name, text)


def readable_json(value: Any) -> str:
    return _indented(value, "", 0) + "\n"


def _indented(value: Any, indent: str, taken: int) -> str:
    """On one line where it fits, so that a config reads at a sitting."""
    flat, inner = json.dumps(value), indent + "  "
    if not isinstance(value, dict | list | tuple) or (indent and len(indent) + taken + len(flat) < _LINE):
        return flat
    if isinstance(value, dict):
        lines = [f"{json.dumps(key)}: {_indented(item, inner, len(key) + 4)}" for key, item in value.items()]
    else:
        lines = [_indented(item, inner, 0) for item in value]
    opening, closing = "{}" if isinstance(value, dict) else "[]"
    return opening + ",".join(f"\n{inner}{line}" for line in lines) + f"\n{indent}{closing}"
