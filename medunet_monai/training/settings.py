"""Which settings tell two runs apart, for resuming one and for comparing folds."""

import json
from collections.abc import Mapping
from typing import Any

from medunet_monai.io.weights import read_tensors
from medunet_monai.plan import check_format
from medunet_monai.training.folder import RunFolder

_MAY_CHANGE = ("bundle_root", "dataset_dir", "output_dir", "device", "compile", "cuda_graphs", "trust", "_meta_")
# Format 1 stored a config that is wired in another way. These mean what they meant.
_SAME_IN_FORMAT_1 = (
    *("epochs", "max_minutes", "fold", "folds", "hold_out", "seed", "batch_size", "finetune", "plan_overrides"),
    *("network_def", "precision", "training cases", "ranks", "cases"),
)


def settings_of(config: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in config.items() if key not in _MAY_CHANGE}


def as_stored(settings: Mapping[str, Any]) -> dict[str, Any]:
    return json.loads(json.dumps(settings, default=str))


def changed_settings(stored: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    keys = {*stored, *now} if "format_version" in stored else _SAME_IN_FORMAT_1
    now = as_stored(now)
    return sorted(key for key in keys if stored.get(key) != now.get(key))


def stopped_settings(folder: RunFolder) -> dict[str, Any]:
    """The settings of the run that was cut short in this folder, if there is one."""
    if not folder.checkpoint.exists():
        return {}
    saved = read_tensors(folder.checkpoint)
    check_format(saved.get("format_version"), folder.checkpoint)
    return saved["settings"]
