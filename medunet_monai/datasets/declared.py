"""The `"labels"` of a dataset.json: which value is which class."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from medunet_monai.datasets.coding import MAX_CLASSES, Coding, look_like_indices
from medunet_monai.datasets.manifest import Manifest
from medunet_monai.datasets.survey import survey_masks
from medunet_monai.errors import DatasetError
from medunet_monai.io.labels.pieces import IGNORE
from medunet_monai.io.labels.values import COLOUR, numbered


def declared_names(manifest: Manifest) -> dict[int, str]:
    """Names by value, background first; none where nothing is declared. A list's values are its places."""
    try:
        if _is_list(manifest.labels):
            return dict(enumerate(_distinct([name.strip() for name in manifest.labels])))
        return _names_by_value(manifest.labels) if manifest.labels else {}
    except ValueError as error:
        raise DatasetError(f"{manifest.path}: {error}") from error


def coding_of(manifest: Manifest, masks: Sequence[Path]) -> Coding:
    """The declared classes. The masks are read where the values are not declared."""
    names = declared_names(manifest)
    if not names or (masks and _is_list(manifest.labels)):
        coding = survey_masks(masks, list(names.values()))
        if IGNORE not in map(str.casefold, coding.class_names):
            return coding
        names = {value: coding.class_names[index] for value, index in coding.index_of.items()}
    ignored = frozenset(value for value, name in names.items() if name.casefold() == IGNORE)
    classes = {value: name for value, name in names.items() if value not in ignored}
    return replace(Coding.named(classes), ignored=ignored)


def _is_list(labels: Any) -> bool:
    return isinstance(labels, list) and all(isinstance(name, str) for name in labels)


def _distinct(names: list[str]) -> list[str]:
    if len(set(names)) < len(names):
        raise ValueError('two of its "labels" have the same name. Give each its own, and merge them with "classes".')
    return names


def _names_by_value(labels: Any) -> dict[int, str]:
    """The Decathlon writes {"1": "liver"}; nnU-Net v2 writes {"liver": 1}, or a region as {"liver": [1, 2]}."""
    if not isinstance(labels, dict):
        raise ValueError('"labels" must pair names with values, such as {"background": 0, "liver": 1}.')
    decathlon = all(key.strip().isdecimal() and isinstance(name, str) for key, name in labels.items())
    pairs = [(name.strip(), key) for key, name in labels.items()] if decathlon else list(labels.items())
    regions = {
        name: {_value(name, item) for item in (stated if isinstance(stated, list) else [stated])}
        for name, (_, stated) in zip(_distinct([name.strip() for name, _ in pairs]), pairs, strict=True)
    }
    uses = Counter(value for values in regions.values() for value in values)
    names: dict[int, str] = {}
    for name, values in regions.items():
        if len(values) == 1 or all(uses[value] == 1 for value in values):  # regions that overlap are no classes
            for value in values:
                if names.setdefault(value, name) != name:
                    raise ValueError(f"labels {names[value]!r} and {name!r} have the same value. Give each its own.")
    names = {value: numbered(value) for value in uses} | names
    background = next((value for value, name in names.items() if name.lower() == "background"), 0)
    if background and look_like_indices(names):
        raise ValueError(f"the background has value {background}. Save the masks with 0 as the background.")
    if names.get(background, "").casefold() == IGNORE:
        raise ValueError('0 is the background, and cannot be "ignore". Give that another value.')
    names = {background: names.get(background, "background")} | dict(sorted(names.items()))
    if not 2 <= sum(name.casefold() != IGNORE for name in names.values()) <= MAX_CLASSES:
        raise ValueError(f'"labels" must name the background and from 1 to {MAX_CLASSES - 1} other classes.')
    return names


def _value(name: str, stated: Any) -> int:
    text = str(stated).strip().lower().removesuffix(".0")
    if re.fullmatch(r"#[0-9a-f]{6}", text):
        return int(text[1:3], 16) if text[1:3] * 3 == text[1:] else COLOUR + int(text[1:], 16)
    if not (text.isdecimal() and int(text) < COLOUR):
        raise ValueError(f'label {name!r} has value {stated!r}. Give a whole number from 0, or a colour as "#ff0000".')
    return int(text)
