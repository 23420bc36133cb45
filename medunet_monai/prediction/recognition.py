"""Finds each scan's earlier result by what the scan is, wherever its files lie now."""

import os
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache

import numpy as np

from medunet_monai.errors import InputError
from medunet_monai.io.identity import content_digest
from medunet_monai.io.read import read_scan
from medunet_monai.prediction.inputs import Inputs
from medunet_monai.prediction.method import Method
from medunet_monai.prediction.result import Result, Stem
from medunet_monai.scan import Scan, Source


def slice_checksums(scan: Scan) -> str:
    """For DICOM, a word for the grid and one for each slice's pixels. They outlast a new export's new headers."""
    if scan.source is None or scan.source.series is None:
        return ""
    parts = [scan.affine.round(2) + 0.0, *scan.voxels[0, ::4, ::4].T]
    return " ".join(f"{zlib.crc32(np.ascontiguousarray(part, np.float32).data):08x}" for part in parts)


class Recognition:
    """`earlier` holds each source's own result. Those in `outgrown` were made from less than the source holds now."""

    def __init__(self, inputs: Inputs, methods: Mapping[Source, Method], results: Sequence[Result]) -> None:
        self.earlier: dict[Source, Result] = {}
        self.outgrown: set[Source] = set()
        self.digests: dict[Source, str | None] = {source: content_digest(source) for source in methods if results}
        self._inputs = inputs
        self._by_content, self._by_place, self._by_series = (defaultdict[object, list[Result]](list) for _ in range(3))
        for result in results:
            record = result.record
            self._by_content[record.input_sha256].append(result)
            self._by_place[record.input_folder_sha256, record.input_file, record.input_sha256].append(result)
            if record.series and record.series.series_key:
                self._by_series[record.series.series_key].append(result)

        # The surest evidence goes first for all sources, so that each of two copies keeps its own result.
        searches: list[Callable[[Source], Iterator[tuple[Result, bool]]]]
        searches = [self._unmoved, self._renamed_folder, self._moved, self._exported_again, self._changed_while_read]
        claimed: set[Stem] = set()
        for search in searches if results else ():
            for source, method in methods.items():
                for result, is_outgrown in search(source) if source not in self.earlier else ():
                    if result.stem not in claimed and method.owns(result.record):
                        claimed.add(result.stem)
                        self.earlier[source] = result
                        self.outgrown.update([source] * is_outgrown)
                        break

    def same_content(self, source: Source) -> list[Result]:
        """By any method."""
        return self._by_content.get(digest, []) if (digest := self.digests.get(source)) else []

    def _at_place(self, source: Source, digest: str | None) -> list[Result]:
        return self._by_place.get((self._inputs.root_sha256, self._inputs.relative(min(source.files)), digest), [])

    def _unmoved(self, source: Source) -> Iterator[tuple[Result, bool]]:
        if digest := self.digests[source]:
            yield from ((result, False) for result in self._at_place(source, digest))

    def _renamed_folder(self, source: Source) -> Iterator[tuple[Result, bool]]:
        return ((result, False) for result in self.same_content(source) if result.record.case == str(source.name))

    def _moved(self, source: Source) -> Iterator[tuple[Result, bool]]:
        return ((result, False) for result in self.same_content(source) if not self._has_own_input(result, source))

    def _has_own_input(self, result: Result, source: Source) -> bool:
        """Whether the result's input is still there, so that `source` is a copy of it."""
        path = self._inputs.root / result.record.input_file
        is_here = result.record.input_folder_sha256 == self._inputs.root_sha256
        return is_here and path not in source.files and os.path.lexists(path)

    def _exported_again(self, source: Source) -> Iterator[tuple[Result, bool]]:
        """The pixels decide, since echoes share a series UID and anonymisers give one UID to many patients."""

        @cache
        def checksums() -> list[str]:
            with suppress(InputError):
                return slice_checksums(read_scan(source)).split()
            return []

        results = self._by_series.get(source.series.series_key, []) if source.series else []
        for result in sorted(results, key=lambda result: -len(result.record.slice_checksums)):
            before = result.record.slice_checksums.split()
            if before[1:] and not self._has_own_input(result, source) and set(before[1:]) <= set(checksums()[1:]):
                yield result, before != checksums()

    def _changed_while_read(self, source: Source) -> Iterator[tuple[Result, bool]]:
        return ((result, True) for result in self._at_place(source, None))
