"""`dataset.json`: what the Decathlon, nnU-Net and plain sets declare about themselves."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from medunet_monai.datasets.coding import MAX_CLASSES, Coding, look_like_indices
from medunet_monai.datasets.records import Case, LabelledSet
from medunet_monai.datasets.survey import survey_masks
from medunet_monai.errors import DatasetError
from medunet_monai.io.labels.values import COLOUR

FILE_NAME = "dataset.json"
_MR_CHANNEL = re.compile(r"(MRI?|T1|T2|FLAIR|ADC|DWI)(?![A-Z]{4})")
_CREATIVE_COMMONS = re.compile(r"cc(0|-by(-nc)?(-sa|-nd)?)-\d\.0")


@dataclass(frozen=True)
class Manifest:
    path: Path
    fields: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def load(cls, folder: Path) -> Self:
        """The folder's manifest, or an empty one."""
        path = folder / FILE_NAME
        if not path.is_file():
            return cls(path)
        try:
            fields = json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
        except (OSError, ValueError, RecursionError) as error:
            raise DatasetError(f"{path}: cannot be read ({error}). Save it as valid JSON in UTF-8.") from error
        if not isinstance(fields, dict):
            raise DatasetError(f'{path}: must hold one object, such as {{"labels": {{"background": 0, "liver": 1}}}}.')
        return cls(path, fields)

    @property
    def channels(self) -> list[str]:
        names = self.fields.get("channel_names") or self.fields.get("modality") or []
        names = list(names.values()) if isinstance(names, dict) else names if isinstance(names, list) else [names]
        return [str(name).strip().upper() for name in names]

    def coding(self, masks: Iterable[Path]) -> Coding:
        """The declared classes, or else those found in the masks."""
        labels = self.fields.get("labels") or []
        if isinstance(labels, list) and all(isinstance(name, str) for name in labels):
            coding = survey_masks(masks, [name.strip() for name in labels])
        else:
            try:
                names = _names_by_value(labels)
                ignored = frozenset(value for value, name in names.items() if value and name.lower() == "ignore")
                named = Coding.named({value: name for value, name in names.items() if value not in ignored})
                coding = replace(named, ignored=ignored)
            except ValueError as error:
                raise DatasetError(f"{self.path}: {error}") from error
        if len(set(coding.class_names)) < len(coding.class_names):
            raise DatasetError(f'{self.path}: two of its "labels" have the same name. Give each its own.')
        return coding

    def describe(self, title: str, cases: Iterable[Case], coding: Coding, *, contiguous: bool = False) -> LabelledSet:
        credit = self.fields.get("reference")
        return LabelledSet(
            title=title,
            cases=tuple(replace(case, model_labelled=self.fields.get("model_labelled") is True) for case in cases),
            class_names=coding.class_names,
            coding=coding,
            modality=self._modality(),
            licence=self._licence(),
            credit=" ".join(credit.split()) or None if isinstance(credit, str) else None,
            contiguous=contiguous,
        )

    def _modality(self) -> str | None:
        kinds = {"MR" if _MR_CHANNEL.match(name) else name for name in self.channels}
        return kinds.pop() if kinds in ({"MR"}, {"CT"}) else None

    def _licence(self) -> str | None:
        stated = str(self.fields.get("licence") or self.fields.get("license") or "")
        identifier = "-".join(stated.lower().split())
        return identifier if _CREATIVE_COMMONS.fullmatch(identifier) else "other" if identifier else None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON parsers keep the last of two equal keys, which would silently drop a class."""
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields and fields[key] != value:
            raise ValueError(f"{key!r} is given twice")
        fields[key] = value
    return fields


def _names_by_value(labels: Any) -> dict[int, str]:
    """The Decathlon writes {"1": "liver"}; nnU-Net v2 writes {"liver": 1}, or a region as {"liver": [1, 2]}."""
    if not isinstance(labels, dict):
        raise ValueError('"labels" must pair names with values, such as {"background": 0, "liver": 1}.')
    decathlon = all(key.strip().isdecimal() and isinstance(name, str) for key, name in labels.items())
    names: dict[int, str] = {}
    in_regions: set[int] = set()
    for name, stated in ((name, key) for key, name in labels.items()) if decathlon else labels.items():
        values = [_value(name, item) for item in (stated if isinstance(stated, list) else [stated])]
        if len(values) != 1:
            in_regions.update(values)
        elif names.setdefault(values[0], name.strip()) != name.strip():
            raise ValueError(f"labels {names[values[0]]!r} and {name!r} have the same value. Give each its own.")
    names = {value: f"class {value}" for value in in_regions} | names
    background = next((value for value, name in names.items() if name.lower() == "background"), 0)
    if background and look_like_indices(names):
        raise ValueError(f"the background has value {background}. Save the masks with 0 as the background.")
    names = {background: names.get(background, "background")} | dict(sorted(names.items()))
    if not 2 <= len(names) <= MAX_CLASSES:
        raise ValueError(f'"labels" must name the background and from 1 to {MAX_CLASSES - 1} other classes.')
    return names


def _value(name: str, stated: Any) -> int:
    text = str(stated).strip().lower().removesuffix(".0")
    if re.fullmatch(r"#[0-9a-f]{6}", text):
        return int(text[1:3], 16) if text[1:3] * 3 == text[1:] else COLOUR + int(text[1:], 16)
    if not (text.isdecimal() and int(text) < COLOUR):
        raise ValueError(f'label {name!r} has value {stated!r}. Give a whole number from 0, or a colour as "#ff0000".')
    return int(text)
