"""A batch's results as rows, and as one CSV."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from medunet_monai.io.atomic import write_text
from medunet_monai.measuring.findings import SEVERITY
from medunet_monai.prediction.records import Record
from medunet_monai.tables import csv_text

BYTE_ORDER_MARK = "\ufeff"  # without it, Excel garbles accents


@dataclass(frozen=True, kw_only=True)
class Row:
    name: str  # the outputs' place in the output folder, without a suffix
    input: str
    record: Record | None = None  # None where the case has no result

    @property
    def severity(self) -> list[int]:
        """Compares by the gravest finding, then by the next."""
        return [SEVERITY[finding["kind"]] for finding in self.record.findings] if self.record else []

    def output(self, kind: str) -> Path:
        assert self.record
        return Path(self.name).with_name(str(self.record.outputs[kind]))


def write_volumes(rows: Sequence[Row], columns: Sequence[str], path: Path) -> None:
    """One line per case and frame. Cases without a result have a line too, so that none goes unnoticed."""
    lines: list[list[object]] = []
    for row in rows:
        if (record := row.record) is None:
            lines.append([row.name, row.input, "failed", *[None] * (len(columns) + 5)])
            continue
        status = "check" if record.findings else "ok"
        remarks = [" ".join(finding["message"] for finding in record.findings), " ".join(record.notes)]
        for frame, sizes in enumerate(record.sizes, 1):
            values = [sizes[column] for column in columns]
            lines.append(
                [row.name, row.input, status, frame, record.unit, *values, *remarks, row.output("labels").as_posix()]
            )
    header = ["case", "input", "status", "frame", "unit", *columns, "findings", "notes", "labels"]
    text = csv_text(header, lines)
    write_text(path, text if text.isascii() else BYTE_ORDER_MARK + text)
