"""The record beside each result. It says which files are ours, and what they were made from."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from medunet_monai.io.atomic import write_text
from medunet_monai.measuring.findings import Finding
from medunet_monai.measuring.measurement import Organ
from medunet_monai.scan import SeriesFacts

GENERATOR = "medunet_monai"
MAX_BYTES = 2**26

Origin = Literal["predicted", "corrected", "given"]
Status = Literal["ok", "check", "no_organs"]


class OwnJson(BaseModel):
    """A JSON file of ours. Fields with a default are those that version 0.1.0 did not write."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """None for a file that is missing, damaged or someone else's."""
        with suppress(ValueError):
            if values := read_own_json(path):
                return cls.model_validate(values)
        return None

    def write(self, path: Path) -> None:
        write_text(path, json.dumps({"generator": GENERATOR, **self.model_dump()}, indent=2) + "\n")


def read_own_json(path: Path) -> dict[str, Any]:
    """The fields of a file that names us as its generator; none for any other file."""
    with suppress(OSError, ValueError, RecursionError):
        if path.is_file() and path.stat().st_size <= MAX_BYTES:
            values = json.loads(path.read_bytes())
            if isinstance(values, dict) and values.pop("generator", None) == GENERATOR:
                return values
    return {}


class Seal(BaseModel):
    """A file as it was when the result was written. The hash decides; size and time spare reading it."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    sha256: str
    stamp: tuple[int, int] | None = None


class Record(OwnJson):
    """`docs/outputs.md` describes each field."""

    case: str
    input_folder: str
    input_folder_sha256: str
    input_path: str
    input_file: str
    input_sha256: str | None
    series: SeriesFacts | None = None
    slice_checksums: str = ""
    tags: dict[str, str] = {}

    provenance: dict[str, Any]
    plan_sha256: str
    licence: str | None = None
    written: str
    origin: Origin = "predicted"
    corrected: bool = False
    correction: str | None = None

    outputs: dict[str, str | None]
    labels_sha256: str
    seals: dict[str, Seal] = {}
    class_names: tuple[str, ...] = ()
    label_values: tuple[int, ...] = ()

    unit: str
    sizes: list[dict[str, int | float]] = Field(min_length=1)
    organs: list[dict[str, Organ]] = []
    measured_with: tuple[Literal["scan", "water_and_fat"], ...] = ("scan",)
    findings: list[Finding]
    notes: list[str]

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        names = [list(frame) for frame in self.sizes]
        if not (
            self.outputs.get("labels")
            and "preview" in self.outputs
            and {"bundle", "weights_sha256", "version", "settings"} <= self.provenance.keys()
            and all(frame == names[0] for frame in names)
            and [list(frame) for frame in self.organs] in ([], names)
            and len(self.class_names) in (0, len(names[0]) + 1)
            and len(self.label_values) in (0, len(self.class_names))
        ):
            raise ValueError("the fields contradict each other")
        return self

    @property
    def files(self) -> set[str]:
        return {name for name in self.outputs.values() if name}

    @property
    def names(self) -> tuple[str, ...]:
        """Of the classes, with the background."""
        return self.class_names or ("background", *self.sizes[0])

    @property
    def doubts(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.kind.is_doubt]

    @property
    def status(self) -> Status:
        if not any(any(frame.values()) for frame in self.sizes):
            return "no_organs"
        return "check" if self.doubts else "ok"

    def seal(self, name: str) -> Seal | None:
        return self.seals.get(name) or (Seal(sha256=self.labels_sha256) if name == self.outputs["labels"] else None)


class Refusal(BaseModel):
    """An input that has no result, for the table and the page."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    case: str
    input_folder_sha256: str
    input_path: str
    reason: str
    series: SeriesFacts | None = None
    tags: dict[str, str] = {}


class FolderRecord(OwnJson):
    """batch.json: the names of the files that cover a whole output folder, and what no result's record says."""

    outputs: list[str]
    provenance: dict[str, Any]
    failures: list[str]
    refusals: list[Refusal] = []
