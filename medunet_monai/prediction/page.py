"""The batch's page: one file, with no scripts and nothing to fetch."""

import base64
import io
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from medunet_monai.figures.drawing import palette
from medunet_monai.io.atomic import atomic_path
from medunet_monai.measuring.findings import rounded
from medunet_monai.measuring.sizes import column_names
from medunet_monai.plan import Plan
from medunet_monai.prediction.summary import Row

EMBEDDED_BYTES = 25_000_000  # later cases link to their previews instead
TABLE_CLASSES = 8
LISTED_SKIPS = 500


def write_page(
    rows: Sequence[Row],
    *,
    plan: Plan,
    provenance: dict[str, Any],
    failures: Sequence[str],
    skipped: Sequence[str],
    path: Path,
) -> None:
    """Streams the page, so only one preview is in memory at a time."""
    cases = sorted((row for row in rows if row.record), key=lambda row: row.severity, reverse=True)
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(rounded=rounded, link=lambda place: "./" + quote(os.fsencode(place.as_posix())))
    colours = ["#" + bytes(colour).hex() for colour in palette(plan.classes)[1:]]
    classes = list(zip(column_names(plan), colours, strict=True))
    parts = environment.get_template("page.html").generate(
        cases=cases,
        previews=zip(cases, _previews(cases, path.parent), strict=True),
        flagged=sum(bool(row.severity) for row in cases),
        classes=classes,
        table_classes=classes if len(classes) <= TABLE_CLASSES else [],
        provenance=provenance,
        failures=failures,
        skipped=skipped,
        listed_skips=LISTED_SKIPS,
    )
    with atomic_path(path) as partial, partial.open("w", encoding="utf-8", errors="replace") as file:
        file.writelines(parts)


def _previews(cases: Sequence[Row], folder: Path) -> Iterator[dict[str, Any] | None]:
    room = EMBEDDED_BYTES
    for row in cases:
        preview = _embedded(folder / row.output("preview")) if room > 0 else None
        room -= len(preview["data"]) if preview else 0
        yield preview


def _embedded(path: Path) -> dict[str, Any] | None:
    encoded = io.BytesIO()
    try:
        with Image.open(path, formats=["PNG"]) as image:
            image.convert("RGB").save(encoded, "JPEG", quality=70, subsampling=0)  # full chroma keeps thin outlines
    except OSError:
        return None
    return {"data": base64.b64encode(encoded.getvalue()).decode(), "width": image.width, "height": image.height}
