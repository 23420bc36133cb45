"""`dataset.json`: what a set declares about itself, in the Decathlon's, nnU-Net's, Auto3DSeg's or our own keys."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, NonNegativeInt, ValidationError, field_validator, model_validator

from medunet_monai.datasets.files import file_named
from medunet_monai.errors import DatasetError

FILE_NAME = "dataset.json"
_MR_CHANNEL = re.compile(r"(MRI?|T1|T2|FLAIR|ADC|DWI)(?![A-Z]{4})")
# Keys that other programs write, which say nothing that is needed here.
_PASSED_OVER = {
    *("name", "description", "release", "relase", "author", "contact", "citation", "convertedby", "quantitative"),
    *("tensorimagesize", "numtraining", "numvalidation", "numtest", "fileending", "regionsclassorder"),
    *("overwriteimagereaderwriter", "datasetname", "$schema"),
}
_EXPECTED = {
    "labelled": '"all" or a list of class names',
    "labelled_slices": '"all", "marked" or a list of slice numbers from 0',
    "classes": 'a list such as ["liver", "kidney=left kidney+right kidney"]',
    **dict.fromkeys(
        ("training", "validation", "test", "dataset"), 'cases with paths: {"image": "a.nii", "label": "b.nii"}'
    ),
}


class Keyed(BaseModel):
    """Takes keys in any letter case and with any separator, and keeps those that it does not know."""

    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True, str_strip_whitespace=True)
    spellings: ClassVar[dict[str, str]] = {}

    @model_validator(mode="before")
    @classmethod
    def _respell(cls, stated: Any) -> Any:
        if not isinstance(stated, dict):
            return stated
        known = {_plain(name): name for name in cls.model_fields} | cls.spellings
        return _without_repeats(
            [(known.get(_plain(k)) or k, value) for k, value in stated.items() if value is not None]
        )

    def unknown_keys(self) -> Iterator[str]:
        yield from (key for key in self.model_extra or () if _plain(key) not in _PASSED_OVER)
        for value in map(self.__getattribute__, type(self).model_fields):
            for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
                yield from inner.unknown_keys() if isinstance(inner, Keyed) else ()


class Extent(Keyed):
    """How much is labelled, and by whom: for the whole set, or for one case."""

    labelled: Literal["all"] | list[str] | None = None
    labelled_slices: Literal["all", "marked"] | list[NonNegativeInt] | None = None
    model_labelled: bool | None = None


class CaseFacts(Extent):
    patient: str | None = None
    modality: str | None = None

    def stated(self) -> dict[str, Any]:
        return self.model_dump(
            exclude=ListedCase.model_fields.keys() - CaseFacts.model_fields.keys(), exclude_none=True
        )


class ListedCase(CaseFacts):
    spellings: ClassVar = {"images": "image", "labels": "label"}

    image: list[str]
    label: str | None = None
    fold: int | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_a_path(cls, stated: Any) -> Any:
        return {"image": stated} if isinstance(stated, str | list) else stated

    @field_validator("image", mode="before")
    @classmethod
    def _as_channels(cls, image: Any) -> Any:
        if not image:
            raise ValueError("no path")
        return [image] if isinstance(image, str) else image


class Manifest(Extent):
    spellings: ClassVar = {"license": "licence", "testing": "test", "val": "validation", "train": "training"}

    labels: Any = None
    classes: list[str] | dict[str, str | list[str]] | str | None = None
    channel_names: dict[str, str] | list[str] | str = []
    modality: dict[str, str] | list[str] | str = []
    licence: Any = None
    reference: Any = None
    holds_none: bool = False
    scans: str | None = None  # the images' folder, where this one holds only labels
    cases: dict[str, CaseFacts] = {}
    training: list[ListedCase] = []
    validation: list[ListedCase] = []
    test: list[ListedCase] = []
    dataset: dict[str, ListedCase] | str = {}
    _path: Path = Path(FILE_NAME)

    @classmethod
    def load(cls, folder: Path, case_list: Path | None = None) -> Self:
        """The folder's manifest, which may be empty. A list of cases in a file of its own adds to it."""
        manifest, path = cls(), folder / FILE_NAME
        for file in (file_named(folder, FILE_NAME), case_list or file_named(folder, "datalist.json")):
            if file is not None:
                stated, path = cls._read(file), file
                manifest = manifest.model_copy(update={key: getattr(stated, key) for key in stated.model_fields_set})
        manifest._path = path
        return manifest

    @classmethod
    def _read(cls, path: Path) -> Self:
        if not isinstance(fields := read_json(path), dict):
            raise DatasetError(f'{path}: must hold one object, such as {{"labels": {{"background": 0, "liver": 1}}}}.')
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            first = error.errors()[0]
            place = [str(key) for key in first["loc"]]
            key = next((key for key in place[::-1] if key in _EXPECTED), None)
            cause = f'"{key}" must be {_EXPECTED[key]}' if key else f"{' '.join(place[:3])}: {first['msg']}".strip(": ")
            raise DatasetError(f"{path}: {cause}. Correct it.") from error

    @property
    def path(self) -> Path:
        return self._path

    @property
    def folder(self) -> Path:
        return self._path.parent

    def declare(self, case: str, facts: CaseFacts) -> None:
        """Adds what a layout knows about a case. What the user has put under `cases` goes first."""
        self.cases[case] = CaseFacts(**(facts.stated() | (self.cases[case].stated() if case in self.cases else {})))

    def resolved(self, text: str) -> Path:
        return self.folder / Path(text.replace("\\", "/")).expanduser()

    @property
    def channels(self) -> list[str]:
        names = self.channel_names or self.modality or []
        return list(names.values()) if isinstance(names, dict) else names if isinstance(names, list) else [names]

    @property
    def declared_modality(self) -> str | None:
        kinds = {"MR" if _MR_CHANNEL.match(name) else name for name in map(str.upper, self.channels)}
        return kinds.pop() if kinds in ({"MR"}, {"CT"}) else None


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
    except (OSError, ValueError, RecursionError) as error:
        raise DatasetError(f"{path}: cannot be read ({error}). Save it as valid JSON in UTF-8.") from error


def _plain(key: str) -> str:
    return re.sub(r"[-_\s]", "", key.casefold()).replace("labeled", "labelled")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON parsers keep the last of two equal keys, which would silently drop a class."""
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields and fields[key] != value:
            raise ValueError(f"{key!r} is given twice")
        fields[key] = value
    return fields
