"""The record beside each case's outputs. It says which files are ours, and what they were made from."""

import hashlib
import json
import logging
import os
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

from medunet_monai.errors import OutputError
from medunet_monai.io.atomic import PARTIAL_PREFIX, write_text
from medunet_monai.scan import Source

logger = logging.getLogger(__name__)

GENERATOR = "medunet_monai"
RECORD_SUFFIX = "_record.json"
UNFINISHED_PREFIX = ".unfinished-"
MAX_RECORD_BYTES = 2**24


@dataclass(frozen=True, kw_only=True)
class Record:
    """`docs/outputs.md` describes each field."""

    case: str
    input_folder: str
    input_folder_sha256: str
    input_path: str
    input_file: str
    input_sha256: str | None
    outputs: dict[str, str | None]
    provenance: dict[str, Any]
    plan_sha256: str
    written: str
    unit: str
    sizes: list[dict[str, float]]
    findings: list[dict[str, Any]]
    notes: list[str]
    labels_sha256: str | None = None

    @property
    def files(self) -> set[str]:
        return {name for name in self.outputs.values() if name}


@dataclass(frozen=True)
class Stem:
    """A place for one case: its outputs are this path plus a suffix."""

    folder: Path
    name: str

    def path(self, suffix: str) -> Path:
        return self.folder / (self.name + suffix)

    @property
    def finished(self) -> Path:
        return self.path(RECORD_SUFFIX)

    @property
    def unfinished(self) -> Path:
        """The record lies here while the outputs are written, so that a killed run's files are known to be ours."""
        return self.finished.with_name(UNFINISHED_PREFIX + self.finished.name)

    def record(self, *, finished_only: bool = False) -> Record | None:
        for path in (self.finished,) if finished_only else (self.finished, self.unfinished):
            with suppress(TypeError, AttributeError):
                record = Record(**read_own_json(path))
                if all(name.startswith(self.name + "_") and Path(name).name == name for name in record.files):
                    return record
        return None

    def begin(self, record: Record) -> None:
        write_own_json(self.unfinished, asdict(record))

    def complete(self, record: Record) -> None:
        try:
            self.begin(replace(record, labels_sha256=_sha256([self.folder / str(record.outputs["labels"])])))
            self.unfinished.replace(self.finished)
        except OSError as error:
            raise OutputError(f"{self.finished}: cannot be written ({error.strerror}). Check the rights.") from error

    def discard(self, *, keep_labels: bool = False) -> None:
        """Remove what our record lists. A kill at any point leaves the rest both unfinished and ours."""
        if (record := self.record()) is None:
            return
        try:
            with suppress(FileNotFoundError):
                self.finished.replace(self.unfinished)
            self._set_aside(record, always=keep_labels)
            for name in record.files:
                (self.folder / name).unlink(missing_ok=True)
                (self.folder / (PARTIAL_PREFIX + name)).unlink(missing_ok=True)
            self.unfinished.unlink()
        except OSError as error:
            raise OutputError(f"{error.filename}: is out of date and cannot be removed ({error.strerror}).") from error

    def _set_aside(self, record: Record, *, always: bool) -> None:
        """People correct a label map in a viewer and save it in place. That work cannot be made again."""
        labels = self.folder / str(record.outputs["labels"])
        if not record.labels_sha256 or not labels.is_file():
            return
        if _sha256([labels]) != record.labels_sha256:
            word, reason = "edited", "was changed since it was written"
        elif always:
            word, reason = "earlier", f"belongs to a scan in another folder, {record.input_folder}"
        else:
            return
        kind, extension = labels.name.removeprefix(self.name).split(".", 1)
        places = (self.path(f"{kind}_{word}{number}.{extension}") for number in count(1))
        kept = labels.rename(next(place for place in places if not os.path.lexists(place)))
        logger.warning("%s %s, so it is kept as %s.", labels, reason, kept.name)


def read_own_json(path: Path) -> dict[str, Any]:
    """The fields of a file from `write_own_json`; none for any other file."""
    with suppress(OSError, ValueError, RecursionError):
        if path.is_file() and path.stat().st_size <= MAX_RECORD_BYTES:
            values = json.loads(path.read_bytes())
            if isinstance(values, dict) and values.pop("generator", None) == GENERATOR:
                return values
    return {}


def write_own_json(path: Path, values: dict[str, Any]) -> None:
    write_text(path, json.dumps({"generator": GENERATOR, **values}, indent=2) + "\n")


def content_digest(source: Source) -> str | None:
    """SHA-256 of the choice of DICOM frames, if any, and of the files in name order; None if one cannot be read."""
    try:
        return _sha256(sorted(source.files), repr(source.slices).encode() if source.slices else b"")
    except OSError:
        return None


def _sha256(paths: list[Path], start: bytes = b"") -> str:
    digest = hashlib.sha256(start)
    for path in paths:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()


def change_stamp(source: Source) -> int | None:
    """A cheap value that differs once any of the case's files is rewritten."""
    try:
        return hash(tuple((stat.st_size, stat.st_mtime_ns) for stat in map(Path.stat, source.files)))
    except OSError:
        return None
