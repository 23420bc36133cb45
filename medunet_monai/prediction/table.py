"""volumes.csv: a line for each result and frame, and for each input that was refused."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from medunet_monai.io.atomic import write_text
from medunet_monai.prediction.records import Record, Refusal, Status
from medunet_monai.prediction.result import Result
from medunet_monai.tables import csv_text

BYTE_ORDER_MARK = "\ufeff"  # without it, Excel garbles accents
_FIRST = ("case", "input", "status", "frame", "unit")
_LATER = ("findings", "notes", "labels", "reason", "origin", "bundle")
_SERIES = ("study", "series_number", "series_description", "sequence", "image_kind")
_ORGAN_FIELDS = ("status", "confidence", "mean", "median", "fat_fraction")


@dataclass(frozen=True, kw_only=True)
class Row:
    """A result, as the table and the page show it."""

    name: str  # its stem's place in the output folder
    result: Result
    problem: str = ""  # why its record no longer describes its files

    @property
    def record(self) -> Record:
        return self.result.record

    @property
    def status(self) -> Status:
        return "check" if self.problem else self.record.status

    def output(self, kind: str) -> str:
        return str(PurePosixPath(self.name).with_name(str(self.record.outputs[kind])))


def write_table(rows: Sequence[Row], refusals: Sequence[Refusal], tags: Sequence[str], path: Path) -> None:
    """Results of different bundles share the columns of classes that have the same name."""
    classes = list(dict.fromkeys(name for row in rows for name in row.record.sizes[0]))
    fields = [(name, field) for field in _ORGAN_FIELDS for name in classes]
    if not any("water_and_fat" in row.record.measured_with for row in rows):
        fields = [(name, field) for name, field in fields if field != "fat_fraction"]
    # Keyed apart from the fixed columns, since a class may be called anything.
    columns: dict[Any, str] = {
        **{name: name for name in _FIRST},
        **{(name, "size"): name for name in classes},
        **{name: name for name in (*_LATER, *_SERIES)},
        **{("tag", tag): tag for tag in tags},
        **{(name, field): f"{name} {field.replace('_', ' ')}" for name, field in fields},
    }
    lines = [*map(_refused_line, refusals), *(line for row in rows for line in _lines(row))]
    lines.sort(key=lambda line: line["case"])
    text = csv_text(list(columns.values()), ([line.get(key) for key in columns] for line in lines))
    write_text(path, text if text.isascii() else BYTE_ORDER_MARK + text)


def _lines(row: Row) -> Iterator[dict[Any, Any]]:
    record = row.record
    common = _about_input(record) | {
        "case": row.name,
        "status": row.status,
        "unit": record.unit,
        "findings": " ".join(finding.message for finding in record.findings),
        "notes": " ".join(record.notes),
        "labels": row.output("labels"),
        "reason": row.problem,
        "origin": record.origin,
        "bundle": record.provenance["bundle"],
    }
    for frame, sizes in enumerate(record.sizes):
        organs = record.organs[frame] if record.organs else {}
        yield (
            common
            | {"frame": frame + 1}
            | {(name, "size"): size for name, size in sizes.items()}
            | {(name, field): getattr(organ, field) for name, organ in organs.items() for field in _ORGAN_FIELDS}
        )


def _refused_line(refusal: Refusal) -> dict[Any, Any]:
    return _about_input(refusal) | {"case": refusal.case, "status": "failed", "reason": refusal.reason}


def _about_input(entry: Record | Refusal) -> dict[Any, Any]:
    line: dict[Any, Any] = {"input": entry.input_path, **{("tag", tag): value for tag, value in entry.tags.items()}}
    if series := entry.series:
        study = f"study-{series.study_key}" if series.study_key else ""  # bare, Excel could take it for a number
        line.update(zip(_SERIES, (study, series.number, series.description, series.sequence, series.kind), strict=True))
    return line
