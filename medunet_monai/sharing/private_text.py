"""Telling text that names a local file or a case from text that may be shared."""

import csv
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from medunet_monai.tables import csv_original
from medunet_monai.training.folder import RunFolder

WEB_ADDRESS = re.compile(r"https?://\S+|\b10\.\d{4,}/\S+")
_PATH = re.compile(
    r"""(?<![^\s"'(\[=:,$%])(?:~\w*|\.\.?)?/[^\s/]|//\w|\b[A-Z]:/|\\\w"""  # from a root, a home or a drive
    r"|\w/[\w.-]+\.[a-z]\w{1,4}\b|\.(?:nii|dcm|mha|mhd|nrrd|png|jpe?g|tiff?|csv|xlsx?)\b",  # or to a file
    re.IGNORECASE,
)
_COMMONPLACE = re.compile(r".{0,3}|[a-z]+")  # names such as 12 or liver occur in any text


@dataclass(frozen=True)
class PrivateText:
    """`names` matches a run's cases and patients. They are `guessed` if the run listed only its validation cases."""

    names: re.Pattern[str] | None
    guessed: bool

    @classmethod
    def of_run(cls, root: Path) -> Self:
        run = RunFolder(root)
        guessed = run.scores.is_file() and not run.cases.is_file()
        telling = {name for name in _names_in(run.cases) | _names_in(run.scores) if not _COMMONPLACE.fullmatch(name)}
        patterns = "|".join(sorted(set(map(_names_like if guessed else re.escape, telling))))
        return cls(re.compile(rf"(?<![^\W_])(?:{patterns})(?![^\W_])") if patterns else None, guessed)

    def found_in(self, text: str) -> bool:
        return bool(_PATH.search(WEB_ADDRESS.sub("", text)) or (self.names and self.names.search(text)))


def _names_in(table: Path) -> set[str]:
    if not table.is_file():
        return set()
    with table.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        return {csv_original(row.get(key) or "") for row in csv.DictReader(file) for key in ("case", "patient")}


def _names_like(name: str) -> str:
    """A pattern for the name and its likely siblings: case_012 for case_007, or Roe_Jane_1970 for Doe_John_1961."""
    if re.fullmatch(r"\d{4}", name):  # its siblings would include every year
        return name

    def widened(piece: str) -> str:
        if piece.isdecimal():
            return rf"\d{{{len(piece)}}}" if len(piece) > 3 else r"\d{1,3}"
        is_personal = piece.istitle() and piece.isalpha() and re.search(r"[^\W\d_]{2}[_^][^\W\d_]{2}", name)
        return r"(?![a-z])[^\W\d_]+" if is_personal else re.escape(piece)

    return "".join(map(widened, re.findall(r"\d+|[^\W\d_]+|.", name, re.DOTALL)))
