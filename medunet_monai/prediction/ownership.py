"""Which files on disk are earlier outputs of ours. Only a record can make a file ours; a name never does."""

import re
import unicodedata
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from medunet_monai.io.atomic import PARTIAL_PREFIX
from medunet_monai.prediction.records import RECORD_SUFFIX, UNFINISHED_PREFIX, Record, Stem, read_own_json

BATCH_RECORD = re.compile(r"batch(_\d+)?\.json")


def folded(name: object) -> str:
    """Equal for names that some file system treats as one."""
    return unicodedata.normalize("NFC", str(name)).casefold()


class Folder:
    """One folder's contents, as first seen."""

    def __init__(self, path: Path) -> None:
        names: list[str] = []
        with suppress(OSError):
            names = sorted(entry.name for entry in path.iterdir())
        self.records: dict[str, tuple[Stem, Record]] = {}  # by folded stem
        self.by_input: dict[str, list[tuple[Stem, Record]]] = defaultdict(list)
        self.ours: set[str] = set()
        for name in names:
            if name.endswith(RECORD_SUFFIX):
                stem = Stem(path, name.removeprefix(UNFINISHED_PREFIX).removesuffix(RECORD_SUFFIX))
                if record := stem.record():
                    self.records[folded(stem.name)] = stem, record
                    self.by_input[record.input_file].append((stem, record))
                    self.ours |= {name, *record.files}
            elif BATCH_RECORD.fullmatch(name) and (batch := read_own_json(path / name)):
                self.ours |= {name, *batch.get("outputs", ())}
        self.foreign = {folded(name) for name in names if name not in self.ours}


class Ownership:
    """Reads each folder once."""

    def __init__(self) -> None:
        self._folders: dict[Path, Folder] = {}

    def folder(self, path: Path) -> Folder:
        if path not in self._folders:
            self._folders[path] = Folder(path)
        return self._folders[path]

    def is_output(self, path: Path) -> bool:
        return path.name.startswith(PARTIAL_PREFIX) or path.name in self.folder(path.parent).ours
