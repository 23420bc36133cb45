"""A batch prediction's outputs: what is left to do, where each result goes, and the closing report."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np

from medunet_monai.errors import InputError, OutputError, import_extra
from medunet_monai.io.discovery import find_sources
from medunet_monai.io.refusals import one_line
from medunet_monai.plan import Plan
from medunet_monai.prediction.batch_files import BatchFiles
from medunet_monai.prediction.cases import CaseWriter
from medunet_monai.prediction.naming import Names
from medunet_monai.prediction.ownership import Ownership
from medunet_monai.prediction.records import Stem, change_stamp, content_digest
from medunet_monai.prediction.summary import Row
from medunet_monai.scan import Scan, Source

LISTED_SKIPS = 3


@dataclass(frozen=True, kw_only=True)
class BatchResult:
    done: int  # cases segmented in this run, on any rank
    already_done: int
    failures: list[str]
    skipped: list[str]
    flagged: int  # cases with a finding
    report: Path


class BatchOutput:
    """Finds the inputs and plans every name at construction. Every rank must be built before any of them saves."""

    def __init__(
        self,
        *,
        input_path: str | Path,
        output_dir: str | Path,
        plan: Plan,
        provenance: dict[str, Any],
        dicom_seg: bool = False,
        colour_table: bool = False,
        probabilities: bool = False,
        rank: int = 0,
        world_size: int = 1,
    ) -> None:
        if dicom_seg:
            import_extra("highdicom", extra="dicom-seg")
        input_path, self._output_dir, ownership = Path(input_path), Path(output_dir), Ownership()
        provenance = json.loads(json.dumps(provenance))  # as a record gives it back
        self._writer = CaseWriter(plan=plan, provenance=provenance, dicom_seg=dicom_seg, probabilities=probabilities)
        self._found = find_sources(input_path, exclude=ownership.is_output)
        sources = self._found.sources
        self._names = Names(
            sources,
            input_path=input_path,
            output_dir=self._output_dir,
            ownership=ownership,
            suffixes=lambda source: self._writer.suffixes(source).values(),
        )
        if not sources:
            self._discard_orphans()
            raise InputError(self._why_no_scans(input_path))
        _check_writable(self._output_dir)
        self._files = BatchFiles(self._names, plan, provenance, colour_table=colour_table)

        share = sources[rank::world_size]
        # Rank 0 reports on every case, so it notes what it found of each.
        self._before = {s: self._names.stems[s].record(finished_only=True) for s in (share if rank else sources)}
        self._finished = {
            source
            for source, record in self._before.items()
            if record and self._writer.is_finished(source, self._names.stems[source], record)
        }
        self.pending = [source for source in share if source not in self._finished]
        self.failures: list[str] = []
        self._stamps = {source: change_stamp(source) for source in self.pending}

    def save(self, source: Source, scan: Scan, labels: np.ndarray, probabilities: np.ndarray | None = None) -> None:
        """Write (frames, I, J, K) labels and (classes, I, J, K) uint8 probabilities: the whole case, or none of it."""
        digest = content_digest(source)
        for stem in self._names.earlier(source):
            self._discard(stem, digest)
        if change_stamp(source) != self._stamps.get(source):
            digest = None  # the labels may come from what the file held before, so the next run redoes the case
        self._writer.write(source, scan, labels, probabilities, names=self._names, input_sha256=digest)

    def fail(self, source: Source, message: str) -> None:
        """Note a refusal, and remove any earlier result that could be taken for this case's."""
        line = one_line(message)
        if not any(str(path) in message for path in (source.path, *source.files)):
            line = one_line(f"{source.path}: {message}")
        try:
            for stem in self._names.earlier(source):
                self._discard(stem)
        except OutputError as error:
            line += f" {one_line(str(error))}"
        self.failures.append(line)

    def _discard(self, stem: Stem, digest: str | None = None) -> None:
        """A label map of another folder's scan makes way, since it would pass for this one's, but is not lost."""
        if record := stem.record():
            ours = record.input_folder_sha256 == self._names.root_sha256 or (digest and record.input_sha256 == digest)
            stem.discard(keep_labels=not ours)

    def finish(self, other_failures: Iterable[str] = ()) -> BatchResult:
        """Write the table and the page from the records on disk. Call it on rank 0, once every rank has saved."""
        self._discard_orphans()
        relative = self._names.relative
        refusals = [one_line(message) for _, message in self._found.refused]
        failures = [*refusals, *self.failures, *other_failures]
        skipped = [one_line(f"{relative(path)}: {reason}") for path, reason in self._found.skipped]
        rows = {source: self._row(source) for source in self._found.sources}
        refused = [Row(name=relative(path), input=relative(path)) for path, _ in self._found.refused]
        already_done = sum(1 for source in self._finished if rows[source].record)
        return BatchResult(
            done=sum(1 for row in rows.values() if row.record) - already_done,
            already_done=already_done,
            failures=failures,
            skipped=skipped,
            flagged=sum(1 for row in rows.values() if row.severity),
            report=self._files.write([*rows.values(), *refused], failures=failures, skipped=skipped),
        )

    def _row(self, source: Source) -> Row:
        stem = self._names.stems[source]
        record = stem.record(finished_only=True)
        current = record and self._writer.made_alike(record)
        if not current or (source not in self._finished and record == self._before.get(source)):
            record = None
        name = stem.path("").relative_to(self._output_dir).as_posix()
        return Row(name=name, input=self._names.relative(source.path), record=record)

    def _discard_orphans(self) -> None:
        for path, _ in self._found.refused:
            for stem in self._names.orphans(path):
                self._discard(stem)

    def _why_no_scans(self, input_path: Path) -> str:
        if self._found.refused:
            return "\n".join(one_line(message) for _, message in self._found.refused)
        skips = "".join(f" {path.name} is {reason}." for path, reason in self._found.skipped[:LISTED_SKIPS])
        advice = "Give NIfTI, DICOM, NRRD, MetaImage or pictures, other than this program's own outputs."
        return one_line(f"{input_path}: holds no scans.{skips} {advice}")


def _check_writable(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()
    except OSError as error:
        raise OutputError(f"{folder}: cannot be the output folder ({error.strerror}). Choose another.") from error
