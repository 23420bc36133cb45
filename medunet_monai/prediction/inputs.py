"""A job's inputs: the scans under a path, without our own outputs, and those that --series chooses."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

from medunet_monai.errors import InputError
from medunet_monai.io.discovery import find_sources
from medunet_monai.io.identity import content_digest
from medunet_monai.io.names import mirrored_name
from medunet_monai.io.refusals import one_line
from medunet_monai.prediction.listing import Listing
from medunet_monai.prediction.records import Record
from medunet_monai.scan import Source

LISTED = 3  # of the skipped files or the series found, in a message
# As dcm2niix and people name the images of a Dixon set. A name counts only beside its twin: _F alone may mean female.
_DIXON_NAME = re.compile(r"(.*?)(?<![^\W_])(water|fat|w|f)", re.IGNORECASE | re.DOTALL)


class Inputs:
    def __init__(
        self, path: str | Path, *, series: Sequence[str] = (), exclude: Callable[[Path], bool] = lambda _: False
    ) -> None:
        self.path = Path(path)
        self.root = self.path if self.path.is_dir() else self.path.parent
        self.root_name = self.root.resolve().name
        self.root_sha256 = hashlib.sha256(os.fsencode(self.root.resolve())).hexdigest()
        listing = cache(Listing)

        def is_no_scan(file: Path) -> bool:
            return file.name.lower().endswith(".seg.nrrd") or exclude(file) or listing(file.parent).is_ours(file.name)

        found = find_sources(self.path, exclude=is_no_scan)
        self.refused = [(path, one_line(message)) for path, message in found.refused]
        self.skipped = found.skipped
        if not found.sources and not found.refused:
            skips = "".join(f" {path.name} is {reason}." for path, reason in found.skipped[:LISTED])
            advice = "Give NIfTI, DICOM, NRRD, MetaImage or pictures, other than this program's own outputs."
            raise InputError(one_line(f"{self.path}: holds no scans.{skips} {advice}"))
        self.found = found.sources
        self._dixon_sets = _dixon_sets(found.sources)
        self.sources = self._chosen(series) if series and found.sources else found.sources

    def relative(self, path: Path) -> str:
        return Path(os.path.relpath(path, self.root)).as_posix()

    def case_of(self, path: Path) -> str:
        """A name for a file or folder that forms no case."""
        return str(mirrored_name(path, self.path)) if path.is_relative_to(self.path) else path.name

    def source_of(self, record: Record) -> Source | None:
        """An earlier result's scan, if it still lies where it was found under this same root."""
        if record.input_folder_sha256 != self.root_sha256 or record.input_sha256 is None:
            return None
        with suppress(InputError):
            sources = find_sources(self.root / record.input_path).sources
            nearby = (source for source in sources if self.relative(min(source.files)) == record.input_file)
            return next((source for source in nearby if content_digest(source) == record.input_sha256), None)
        return None

    def covers(self, root_sha256: str, input_path: str) -> bool:
        """Whether this search looked where an earlier run found an input."""
        return root_sha256 == self.root_sha256 and PurePosixPath(input_path).is_relative_to(self.relative(self.path))

    def image_kind(self, source: Source) -> str:
        """Such as water or fat."""
        key, kind = _dixon_place(source)
        return kind if source.series or self._dixon_sets.get(key) else ""

    def water_and_fat(self, source: Source) -> tuple[Source, Source] | None:
        """The two images of the Dixon acquisition that `source` belongs to."""
        return self._dixon_sets.get(_dixon_place(source)[0])

    def _chosen(self, texts: Sequence[str]) -> list[Source]:
        chosen = set()
        for text in texts:
            if not (matches := _matches(text, self.found)):
                names = ", ".join(str(source.name) for source in self.found[:LISTED]) + ", ..." * (
                    len(self.found) > LISTED
                )
                raise InputError(one_line(f"--series {text} matches none of {names}. List them with --dry_run."))
            chosen.update(matches)
        self.skipped += [(s.path, f"{s.name.name}, not chosen by --series") for s in self.found if s not in chosen]
        return [source for source in self.found if source in chosen]


def _matches(text: str, sources: list[Source]) -> list[Source]:
    """A series' number or kind of image if `text` is one, so that `fat` does not choose `t2 fat sat`. Else any part."""
    wanted = text.casefold()
    if exact := [s for s in sources if s.series and wanted in (str(s.series.number), s.series.kind)]:
        return exact

    def texts(source: Source) -> list[str]:
        if source.series is None:
            return [str(source.name)]
        return [] if wanted.isdecimal() else [str(source.name), source.series.description, source.series.sequence]

    return [source for source in sources if any(wanted in own.casefold() for own in texts(source))]


def _dixon_place(source: Source) -> tuple[object, str]:
    """What a source shares with the other images of its acquisition, and its own kind."""
    if source.series:
        return source.series.dixon_key or source, source.series.kind
    if named := _DIXON_NAME.fullmatch(source.name.name):
        return (source.name.parent, named[1]), "water" if named[2][0] in "wW" else "fat"
    return source, ""


def _dixon_sets(sources: list[Source]) -> dict[object, tuple[Source, Source]]:
    """Only where there is one image of each kind: a wrong pair would give a wrong fraction."""
    images = defaultdict(list)
    for source in sources:
        images[_dixon_place(source)].append(source)
    return {
        key: (water[0], fat[0])
        for (key, kind), water in images.items()
        if kind == "water" and len(water) == len(fat := images.get((key, "fat"), [])) == 1
    }
