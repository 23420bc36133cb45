"""report.html: one file, with no scripts and nothing to fetch."""

import base64
import io
import os
import posixpath
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from PIL import Image

from medunet_monai.figures.drawing import palette
from medunet_monai.io.atomic import atomic_path
from medunet_monai.measuring.findings import Kind
from medunet_monai.measuring.sizes import rounded
from medunet_monai.prediction.records import Record, Refusal
from medunet_monai.prediction.result import stamp_of
from medunet_monai.prediction.table import Row

if TYPE_CHECKING:
    from jinja2 import Template

EMBEDDED_PREVIEWS = 300  # about 20 MB; later cases link to theirs
TABLE_CLASSES = 8
LISTED_SKIPS = 500
LABELS = {
    Kind.IMAGE_KIND: "unsuited image",
    Kind.WRONG_SIDE: "wrong side",
    Kind.UNSURE: "low confidence",
    Kind.MISSING: "missing",
    Kind.SIZE: "size",
    Kind.PIECES: "in pieces",
    Kind.BORROWED: "borrowed labels",
    Kind.CUT: "cut",
    Kind.OUT_OF_VIEW: "out of view",
    Kind.EMPTY: "nothing found",
}


@dataclass(frozen=True)
class Study:
    """The results of one DICOM study, or of one scan that is no DICOM."""

    rows: list[Row]

    @property
    def has_doubts(self) -> bool:
        return self.rows[0].status == "check"

    @property
    def title(self) -> str:
        series = self.rows[0].record.series
        if not series or not series.study_key:
            return ""
        shared = posixpath.commonpath([posixpath.dirname(row.name) for row in self.rows])
        return shared or f"Study {series.study_key[:8]}"


def write_page(
    rows: Sequence[Row], refusals: Sequence[Refusal], tags: Sequence[str], skipped: Sequence[str], path: Path
) -> None:
    studies = _studies([row for row in rows if row.status != "no_organs"])
    without_organs = [row for row in rows if row.status == "no_organs"]
    ordered = [*(row for study in studies for row in study.rows), *without_organs]
    embedded = {row.name for row in ordered[:EMBEDDED_PREVIEWS]}
    classes = {name: colour for row in reversed(ordered) for name, colour in _colours(row.record).items()}
    parts = template().generate(
        studies=studies,
        without_organs=without_organs,
        numbers={row.name: number for number, row in enumerate(ordered, 1)},
        flagged=sum(row.status == "check" for row in rows),
        corrected=sum(row.record.corrected for row in rows),
        preview_of=lambda row: _preview(row) if row.name in embedded else None,
        table_classes=classes if len(classes) <= TABLE_CLASSES else {},
        tags=tags,
        labels=LABELS,
        refusals=refusals,
        skipped=skipped,
        listed_skips=LISTED_SKIPS,
        provenances=list(
            {
                repr(row.record.provenance): row.record.provenance
                for row in rows
                if row.record.provenance["weights_sha256"]
            }.values()
        ),
    )
    with atomic_path(path) as partial, partial.open("w", encoding="utf-8", errors="replace") as file:
        file.writelines(parts)


@cache
def template() -> "Template":
    """Takes a quarter of a second, which a caller may spend while it waits for the first scan."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(rounded=rounded, colours=_colours, link=lambda name: "./" + quote(os.fsencode(name)))
    return environment.get_template("page.html")


def _studies(rows: Sequence[Row]) -> list[Study]:
    """A study stands where its gravest case would."""
    groups = defaultdict(list)
    for row in sorted(rows, key=_gravity):
        series = row.record.series
        groups[(series and series.study_key) or row.record.input_sha256 or row.name].append(row)
    return [Study(group) for group in groups.values()]


def _gravity(row: Row) -> tuple[bool, int, float]:
    """Sorts doubts first, by kind and then by confidence, and expected cuts before cases with no finding."""
    record = row.record
    confidences = [
        organ.confidence for frame in record.organs for organ in frame.values() if organ.confidence is not None
    ]
    kinds = {finding.kind for finding in record.findings}
    # An unsuited image explains whatever else is wrong with its labels.
    rank = Kind.IMAGE_KIND.rank if Kind.IMAGE_KIND in kinds else min((kind.rank for kind in kinds), default=len(Kind))
    return not row.problem, rank, min(confidences, default=1) if record.doubts else 1


def _colours(record: Record) -> dict[str, str]:
    colours = palette(len(record.names))[1:]
    return {name: "#" + bytes(colour).hex() for name, colour in zip(record.sizes[0], colours, strict=True)}


def _preview(row: Row) -> dict[str, Any] | None:
    try:
        return _embedded(row.result.files["preview"], stamp_of(row.result.files["preview"]))
    except (OSError, KeyError, ValueError):
        return None


@lru_cache(maxsize=EMBEDDED_PREVIEWS)
def _embedded(path: Path, stamp: tuple[int, int]) -> dict[str, Any]:
    """Kept, since a service writes the page again for every series. `stamp` only renews the cache."""
    encoded = io.BytesIO()
    with Image.open(path, formats=["PNG"]) as image:
        image.convert("RGB").save(encoded, "JPEG", quality=70, subsampling=0)  # full chroma keeps thin outlines
    return {"data": base64.b64encode(encoded.getvalue()).decode(), "width": image.width, "height": image.height}
