"""Gives every case its place in the output folder, before the first one runs."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count
from pathlib import Path, PurePosixPath

from medunet_monai.prediction.ownership import Ownership, folded
from medunet_monai.prediction.records import RECORD_SUFFIX, Record, Stem, content_digest
from medunet_monai.scan import Source

MAX_STEM_BYTES = 215  # with the longest prefix, number and suffix, a name stays within 255


class Names:
    """`stems` holds each source's place. An earlier run's choice stands; then plain names, then numbered ones."""

    def __init__(
        self,
        sources: Sequence[Source],
        *,
        input_path: Path,
        output_dir: Path,
        ownership: Ownership,
        suffixes: Callable[[Source], Iterable[str]],
    ) -> None:
        self._whole_folder = input_path.is_dir()
        self.root = input_path if self._whole_folder else input_path.parent
        self.root_name = self.root.resolve().name
        self.root_sha256 = hashlib.sha256(os.fsencode(self.root.resolve())).hexdigest()
        self.stems: dict[Source, Stem] = {}
        self._output_dir, self._ownership, self._suffixes = output_dir, ownership, suffixes
        self._mirrored = {folded(output_dir / parent) for source in sources for parent in source.name.parents}
        self._taken: set[str] = set()
        for candidates in (self._same_name, self._same_content, self._plain, self._numbered):
            for source in sources:
                if source not in self.stems:
                    self._take(source, candidates(source))

    def relative(self, path: Path) -> str:
        return Path(os.path.relpath(path, self.root)).as_posix()

    def earlier(self, source: Source) -> list[Stem]:
        """Every place where an earlier run left something that could pass for this source's result."""
        own = self.stems[source]
        held = self._record_at(own)
        abandoned = [stem for stem in self._same_name(source) if folded(stem.path("")) not in self._taken]
        return [held[0] if held else own, *abandoned]

    def orphans(self, refused: Path) -> Iterator[Stem]:
        """Earlier results for a file or a series that forms no case now, such as after damage to one slice."""
        place = PurePosixPath(self.relative(refused))
        inputs = {str(place), str(place.parent)} if self._whole_folder else {str(place)}
        for folder in (place, *place.parents):
            for stem, record in self._ownership.folder(self._output_dir / folder).records.values():
                same_input = record.input_path in inputs and record.input_folder == self.root_name
                if same_input and folded(stem.path("")) not in self._taken:
                    yield stem

    def batch_path(self, name: str) -> Path:
        """Where one of the batch's own files goes, so that it replaces nothing but its like."""
        path, numbers = self._output_dir / name, count(2)
        while not self._is_free(path):
            path = path.with_stem(f"{Path(name).stem}_{next(numbers)}")
        return path

    def _take(self, source: Source, candidates: Iterator[Stem]) -> None:
        for stem in candidates:
            paths = (stem.path(suffix) for suffix in (RECORD_SUFFIX, *self._suffixes(source)))
            if folded(stem.path("")) not in self._taken and all(map(self._is_free, paths)):
                self._taken.add(folded(stem.path("")))
                self.stems[source] = stem
                return

    def _is_free(self, path: Path) -> bool:
        folder = self._ownership.folder(path.parent)
        return path.name in folder.ours or not (folded(path.name) in folder.foreign or folded(path) in self._mirrored)

    def _same_files(self, source: Source) -> Iterator[tuple[Stem, Record]]:
        files = [self.relative(path) for path in sorted(source.files)]
        for folder in sorted({*source.name.parents, *PurePosixPath(files[0]).parents}):
            by_input = self._ownership.folder(self._output_dir / folder).by_input
            for file in files:
                yield from by_input.get(file, ())

    def _same_name(self, source: Source) -> Iterator[Stem]:
        return (stem for stem, record in self._same_files(source) if record.case == str(source.name))

    def _same_content(self, source: Source) -> Iterator[Stem]:
        """A DICOM series is found under a new name once another joins its folder."""
        for stem, record in self._same_files(source):
            if record.input_folder == self.root_name and record.input_sha256 == content_digest(source):
                yield stem

    def _plain(self, source: Source, number: str = "") -> Iterator[Stem]:
        name = source.name.name
        while len(os.fsencode(name)) > MAX_STEM_BYTES:
            name = name[:-1]
        stem = Stem(self._output_dir / source.name.parent, name + number)
        held = self._record_at(stem)
        if held is None or not os.path.lexists(other := self.root / held[1].input_file) or other in source.files:
            yield stem

    def _numbered(self, source: Source) -> Iterator[Stem]:
        for number in count(2):
            yield from self._plain(source, f"_{number}")

    def _record_at(self, stem: Stem) -> tuple[Stem, Record] | None:
        return self._ownership.folder(stem.folder).records.get(folded(stem.name))
