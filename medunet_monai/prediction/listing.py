"""What one folder holds: results, what is left of damaged ones, and other people's files."""

import os
import re
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from medunet_monai.figures.drawing import is_our_png
from medunet_monai.io.atomic import PARTIAL_PREFIX
from medunet_monai.prediction.records import FolderRecord, read_own_json
from medunet_monai.prediction.result import PREVIEW, RECORD, Result, Stem, folded, is_set_aside, stem_of

FOLDER_RECORD, TABLE, PAGE = "batch.json", "volumes.csv", "report.html"
STAGING_PREFIX = ".staging-"
UNFINISHED_PREFIX = ".unfinished-"  # version 0.1.0 kept a record under this name while it wrote the other files
_FOLDER_RECORDS = re.compile(r"batch(_\d+)?\.json")
_TABLE_START = re.compile(rb"(\xef\xbb\xbf)?case[,;]input[,;]status[,;]frame[,;]unit[,;]")

RecordCache = dict[str, tuple[tuple[int, ...], Result | None]]  # by the record's path, with its stamp


class Listing:
    """As first seen. A name alone never makes a file ours, except that of a label map that we set aside."""

    def __init__(self, path: Path, cache: RecordCache | None = None) -> None:
        self.path = path
        self._cache = {} if cache is None else cache
        self._entries: dict[str, os.DirEntry] = {}
        with suppress(OSError), os.scandir(path) as entries:
            self._entries = {entry.name: entry for entry in entries}
        self.names = self._entries.keys()
        records = sorted(name for name in self.names if name.endswith(RECORD) and not name.startswith("."))
        self.results = {result.stem.name: result for name in records if (result := self._result(name))}

    def _result(self, name: str) -> Result | None:
        entry = self._entries[name]
        try:
            status = entry.stat()
        except OSError:
            return None
        stamp = (status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
        if entry.path not in self._cache or self._cache[entry.path][0] != stamp:
            self._cache[entry.path] = stamp, Result.read(Stem(self.path, name.removesuffix(RECORD)))
        return self._cache[entry.path][1]

    def subfolders(self) -> list[str]:
        return sorted(name for name, e in self._entries.items() if e.is_dir(follow_symlinks=False) and name[0] != ".")

    @cached_property
    def _stems(self) -> set[str]:
        """Of every file that is named like a result's."""
        return {stem for name in self.names if (stem := stem_of(name)) and not is_set_aside(name)}

    @cached_property
    def _folded_stems(self) -> set[str]:
        return set(map(folded, self._stems))

    @cached_property
    def remains(self) -> set[str]:
        """Stems whose files are evidently ours, although their record is damaged or gone."""
        return {stem for stem in self._stems - self.results.keys() if self._has_remains(stem)}

    def _has_remains(self, stem: str) -> bool:
        records = (stem + RECORD, UNFINISHED_PREFIX + stem + RECORD, f"{STAGING_PREFIX}{stem}/{stem}{RECORD}")
        if any(read_own_json(self.path / name) for name in records):
            return True
        return stem + PREVIEW in self.names and (
            stem + RECORD in self.names or is_our_png(self.path / (stem + PREVIEW))
        )

    def is_free(self, stem: str) -> bool:
        """Whether a new result may take this stem."""
        return folded(stem) not in self._folded_stems or stem in self.remains

    @cached_property
    def overview(self) -> set[str]:
        """The names of our table, page and colour tables, and of the record that lists them."""
        ours = set()
        for name in filter(_FOLDER_RECORDS.fullmatch, self.names):
            if record := FolderRecord.read(self.path / name):
                ours |= {name, *record.outputs}
        with suppress(OSError):
            if not ours and TABLE in self.names and (self.path / TABLE).is_file():
                with (self.path / TABLE).open("rb") as table:
                    ours = {FOLDER_RECORD, TABLE, PAGE} if _TABLE_START.match(table.read(64)) else ours
        return ours

    def is_ours(self, name: str) -> bool:
        if name.startswith(PARTIAL_PREFIX) or is_set_aside(name) or name in self.overview:
            return True
        return (stem := stem_of(name)) is not None and (stem in self.results or stem in self.remains)
