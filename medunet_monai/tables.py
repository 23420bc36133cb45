"""Tables as Markdown and CSV, in which users' text stays text."""

import csv
import io
import math
import numbers
import re
from collections.abc import Iterable, Sequence

_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])")  # an underscore inside a word is inert
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_FORMULA_STARTS = ("=", "+", "-", "@")


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A table padded to read well in a terminal too. Floats get four decimals; None and NaN a dash."""
    lines = [[_markdown_cell(value) for value in row] for row in (header, *rows)]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "".join(f"| {' | '.join(map(str.ljust, line, widths))} |\n" for line in lines)


def csv_text(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Numbers are written in full, and None and NaN as empty cells. Text that a spreadsheet would run gets a '."""
    text = io.StringIO()
    csv.writer(text).writerows([_csv_cell(value) for value in row] for row in (header, *rows))
    return text.getvalue()


def csv_original(cell: str) -> str:
    """The text that `csv_text` was given for this cell."""
    return cell.removeprefix("'")


def markdown_text(text: str) -> str:
    """One line that renders as exactly this text."""
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", _printable(text)).translate(_ENTITIES)


def _printable(text: str) -> str:
    """Line breaks, terminal escapes and undecodable bytes of file names become spaces."""
    return "".join(character if character.isprintable() else " " for character in text)


def _absent(value: object) -> bool:
    return value is None or (isinstance(value, numbers.Real) and math.isnan(value))


def _markdown_cell(value: object) -> str:
    if _absent(value):
        return "–"
    if isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral):
        return f"{float(value):.4f}"
    return markdown_text(str(value))


def _csv_cell(value: object) -> object:
    if _absent(value):
        return ""
    if isinstance(value, numbers.Real):
        return value
    text = _printable(str(value))
    return "'" + text if text.lstrip().startswith(_FORMULA_STARTS) or text.startswith("'") else text
