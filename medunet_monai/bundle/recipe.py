"""The one source of every bundle's configs: the templates, and the recipe that a run trained with."""

import json
import re
from collections.abc import Mapping
from typing import Any

from medunet_monai.bundle.layout import TEMPLATES, read_json

# These may hold paths or name a machine's parts, so no file of a bundle records them.
_OF_ONE_MACHINE = ("bundle_root", "dataset_dir", "output_dir", "label_with", "device", "trust", "training")
# These suit one run's data and length. The metadata records them, and train.json keeps its defaults for the next run.
_OF_ONE_RUN = (
    *("classes", "shares", "plane_shares", "epochs", "steps", "max_minutes", "fold", "folds", "hold_out", "test"),
    *("seed", "finetune", "new_head", "keep_classes", "replan", "plan_overrides", "precision", "compile"),
    "cuda_graphs",
)
_OF_FINE_TUNING = ("learning_rate", "batch_size")


def template(name: str) -> dict[str, Any]:
    return read_json(TEMPLATES / f"{name}.json")


def references(config: Any) -> set[str]:
    """The top-level ids that a piece of config refers to."""
    return set(re.findall(r"[@%](\w+)", json.dumps(config, default=lambda _: None)))


def with_references(config: dict[str, Any], source: Mapping[str, Any]) -> dict[str, Any]:
    """The config, and what it refers to but only `source` defines."""
    while missing := (references(config) - set(config)) & set(source):
        config = config | {key: value for key, value in source.items() if key in missing}
    return config


def options_of_one_run(recipe: Mapping[str, Any]) -> dict[str, Any]:
    """What to give beside a bundle's train.json to repeat its run."""
    defaults, keys = template("train"), (*_OF_ONE_RUN, *(_OF_FINE_TUNING if recipe.get("finetune") else ()))
    return {key: recipe[key] for key in keys if recipe.get(key, defaults[key]) != defaults[key]}


def bundle_configs(recipe: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Each config by file name. Inference processes scans exactly as the recipe's validation did."""
    defaults = template("train")
    train = {**defaults, **recipe} | {key: defaults[key] for key in (*_OF_ONE_MACHINE, *options_of_one_run(recipe))}
    # The weights are the bundle's own now, and whoever opens it must not be sent to fetch others.
    train["network_def"] = {key: value for key, value in train["network_def"].items() if key != "pretrained"}
    validate = train["validate"]
    inference = template("inference") | {"network_def": train["network_def"]}
    inference |= {key: _without_labels(validate[key]) for key in ("preprocessing", "postprocessing")}
    if validate["inferer"].get("_target_") != inference["inferer"]["_target_"]:
        inference["inferer"] = validate["inferer"]
    inference = with_references(inference, train)
    return {
        "train.json": train,
        "inference.json": inference,
        "evaluate.json": with_references(template("evaluate"), inference),
        "multi_gpu_train.json": template("multi_gpu_train"),
    }


def _without_labels(step: Any) -> Any:
    """A step that also lists the label must pass over it in inference, where there is none."""
    if isinstance(step, list):
        return [_without_labels(item) for item in step]
    if not isinstance(step, dict):
        return step
    lists_label = isinstance(step.get("keys"), list | tuple) and "label" in step["keys"]
    return {key: _without_labels(item) for key, item in step.items()} | (
        {"allow_missing_keys": True} if lists_label else {}
    )
