"""The one source of every bundle's configs: the templates, and the recipe that a run trained with."""

import json
import re
from collections.abc import Mapping
from typing import Any

from medunet_monai.bundle.layout import TEMPLATES, read_json

# These describe one run on one machine, and may hold paths; a bundle keeps the template's values.
_OF_ONE_RUN = (
    *("bundle_root", "dataset_dir", "output_dir", "device", "epochs", "max_minutes", "fold", "folds", "seed"),
    *("hold_out", "finetune", "plan_overrides", "precision", "compile", "cuda_graphs", "training"),
)


def template(name: str) -> dict[str, Any]:
    return read_json(TEMPLATES / f"{name}.json")


def references(config: Any) -> set[str]:
    """The top-level ids that a piece of config refers to."""
    return set(re.findall(r"[@%](\w+)", json.dumps(config, default=lambda _: None)))


def bundle_configs(recipe: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Each config by file name. Inference processes scans exactly as the recipe's validation did."""
    defaults = template("train")
    train = {**defaults, **recipe} | {key: defaults[key] for key in _OF_ONE_RUN}
    inference = template("inference") | {"network_def": train["network_def"]}
    inference |= {key: train["validate"][key] for key in ("preprocessing", "postprocessing")}
    inference = _with_references(inference, train)
    return {
        "train.json": train,
        "inference.json": inference,
        "evaluate.json": _with_references(template("evaluate"), inference),
        "multi_gpu_train.json": template("multi_gpu_train"),
    }


def _with_references(config: dict[str, Any], source: Mapping[str, Any]) -> dict[str, Any]:
    """The config, and what it refers to but only `source` defines."""
    while missing := (references(config) - set(config)) & set(source):
        config = config | {key: value for key, value in source.items() if key in missing}
    return config
