"""Opening a config of format 1: today's wiring, with the old config's recipe and whatever its author changed.

`format_1/` holds that format's wiring, without the recipe. What differs from it is carried over.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from medunet_monai.bundle.layout import read_json
from medunet_monai.bundle.recipe import template, with_references

_WIRING = Path(__file__).with_name("format_1")
_RENAMED = {"train": {"experiment": "training_run"}, "inference": {}, "evaluate": {}}
_HANDLER_NAMES = {
    "medunet_monai.FollowSchedule": "schedule",
    "medunet_monai.Validation": "validation",
    "medunet_monai.Monitor": "monitor",
    "medunet_monai.Checkpoints": "checkpoints",
    "medunet_monai.BundleWriter": "bundle",
}
_ABSENT = object()


def kind_of(config: Mapping[str, Any]) -> str:
    """Which template a config was made from."""
    return "train" if "train" in config else "evaluate" if "scores" in config else "inference"


def migrated(config: dict[str, Any]) -> dict[str, Any]:
    if "format_version" in config:
        return config
    kind = kind_of(config)
    before, today = read_json(_WIRING / f"{kind}.json"), template(kind)
    if kind == "evaluate":
        before = with_references(before, read_json(_WIRING / "inference.json"))
        today = with_references(today, template("inference"))
    return _merged(_in_todays_terms(before, kind), _in_todays_terms(config, kind), today)


def _in_todays_terms(config: dict[str, Any], kind: str) -> dict[str, Any]:
    names = _RENAMED[kind]
    config = {names.get(key, key): _with_names(value, names) for key, value in config.items()}
    section = config.get("train")
    if isinstance(section, dict) and isinstance(handlers := section.get("handlers"), list):
        named = [_HANDLER_NAMES.get(str(one.get("_target_"))) if isinstance(one, dict) else None for one in handlers]
        section["built_in"] = {name: one for name, one in zip(named, handlers, strict=True) if name}
        section["handlers"] = [one for name, one in zip(named, handlers, strict=True) if not name]
    section = config.get("validate")
    if isinstance(section, dict) and isinstance(section.get("handlers"), list):
        section["handlers"] = [one for one in section["handlers"] if one != "@validate::scores"]
    return config


def _with_names(value: Any, names: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _with_names(item, names) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_names(item, names) for item in value]
    if isinstance(value, str):
        return re.sub(r"(?<=@)\w+", lambda found: names.get(found[0], found[0]), value)
    return value


def _merged(before: Any, stored: Any, today: Any) -> Any:
    """`today`, changed as `stored` differs from `before`."""
    if stored is _ABSENT or stored == before:
        return today
    if not all(isinstance(one, dict) for one in (before, stored, today)):
        return stored
    if stored.get("_target_") != before.get("_target_"):
        return stored
    parts = {key: _merged(*(one.get(key, _ABSENT) for one in (before, stored, today))) for key in {**today, **stored}}
    return {key: value for key, value in parts.items() if value is not _ABSENT}
