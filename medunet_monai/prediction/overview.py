"""The files that cover a whole output folder: the table, the page, colour tables, and batch.json, which lists them."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from medunet_monai.errors import MedunetError, OutputError
from medunet_monai.inference.memory import refusing_when_memory_ends
from medunet_monai.io.atomic import write_text
from medunet_monai.io.colours import write_colour_tables
from medunet_monai.io.read import read_scan
from medunet_monai.plan import Plan
from medunet_monai.prediction.corrections import changed_files, corrected_file
from medunet_monai.prediction.folder import OutputFolder
from medunet_monai.prediction.following import follow_correction
from medunet_monai.prediction.listing import FOLDER_RECORD, PAGE, TABLE
from medunet_monai.prediction.options import JobOptions
from medunet_monai.prediction.page import write_page
from medunet_monai.prediction.records import FolderRecord, Record, Refusal
from medunet_monai.prediction.result import Result, folded
from medunet_monai.prediction.table import Row, write_table
from medunet_monai.scan import Source

SourceFinder = Callable[[Record], Source | None]


class Overview:
    """Needs the folder's lock. What goes wrong is added to `failures`, since the results stand without it."""

    def __init__(self, folder: OutputFolder, options: JobOptions, plan: Plan | None) -> None:
        self.failures: list[str] = []
        self.notices: list[str] = []
        self._folder, self._options, self._plan = folder, options, plan
        listing = folder.listing(folder.path)
        self._ours = set(listing.overview)
        self._foreign = {folded(name) for name in listing.names - self._ours}
        self._record_path = self._place(FOLDER_RECORD)
        empty = FolderRecord(outputs=sorted(self._ours - {FOLDER_RECORD}), provenance={}, failures=[])
        self._record = FolderRecord.read(self._record_path) or empty

    def note_run(
        self, provenance: dict[str, Any] | None, refusals: list[Refusal], covers: Callable[[str, str], bool]
    ) -> None:
        """An earlier refusal stays in the table until a run looks at that input again."""
        earlier = [r for r in self._record.refusals if not covers(r.input_folder_sha256, r.input_path)]
        refusals = list(
            {(r.input_folder_sha256, r.input_path, r.case, r.reason): r for r in (*earlier, *refusals)}.values()
        )
        failures = [refusal.reason for refusal in refusals]
        self._save(provenance=provenance or self._record.provenance, refusals=refusals, failures=failures)

    def write(self, skipped: Sequence[str] = (), source_of: SourceFinder = lambda _: None) -> Path | None:
        """Returns the page."""
        self._folder.survey()
        rows = sorted((self._row(result, source_of) for result in self._folder.results()), key=lambda row: row.name)
        refusals, columns = self._record.refusals, self._options.columns
        writers: dict[str, Callable[[Path], None]] = {
            TABLE: partial(write_table, rows, refusals, columns),
            PAGE: partial(write_page, rows, refusals, columns, skipped),
        }
        for name, text in self._colour_tables().items():
            # An earlier run's tables are renewed too: they must not name another bundle's classes.
            if self._options.colour_table or self._place(name).name in self._ours:
                writers[name] = partial(write_text, text=text)
        written = {name: self._write(name, write) for name, write in writers.items()}
        return written[PAGE]

    def _row(self, result: Result, source_of: SourceFinder) -> Row:
        """A result whose scan was not among the inputs may have been corrected too."""
        name, problem = self._folder.name_of(result.stem.path()), ""
        changed = changed_files(result, self._folder.listing(result.stem.folder).names)
        try:
            if changed and (path := corrected_file(result, changed)):
                with refusing_when_memory_ends():
                    scan = read_scan(source) if (source := source_of(result.record)) else None
                    result, _ = follow_correction(result, path, scan, plan=self._plan)
                self.notices.append(f"{name}: follows the correction in {path.name}.")
            elif result.files["labels"] in changed or not result.files["labels"].is_file():
                problem = "Its label map is missing, empty or damaged. Predict its scan again."
        except MedunetError as error:
            problem = f"These numbers are from before a correction that could not be used. {error}"
            self.failures.append(str(error))
        return Row(name=name, result=result, problem=problem)

    def _write(self, name: str, write: Callable[[Path], None]) -> Path | None:
        """Windows cannot replace a file that Excel has open. It then gets a number, until its own name is free."""
        path = self._place(name)
        spare = self._place(name, besides=path)
        try:
            try:
                self._list(path)
                write(path)
                if spare.name in self._ours:
                    with suppress(OSError):
                        spare.unlink(missing_ok=True)
                        self._save(outputs=[name for name in self._record.outputs if name != spare.name])
                return path
            except OutputError as error:
                if not isinstance(error.__cause__, PermissionError):
                    raise
                self._list(spare)
                write(spare)
                self.notices.append(f"{path} is open in another program and out of date. See {spare.name}.")
                return spare
        except OutputError as error:
            self.failures.append(str(error))
            return None

    def _place(self, name: str, *, besides: Path | None = None) -> Path:
        """Where one of these files goes, so that it replaces nothing but its like."""
        path, numbers = self._folder.path / name, count(2)
        while folded(path.name) in self._foreign or path.is_dir() or path == besides:
            path = path.with_stem(f"{Path(name).stem}_{next(numbers)}")
        return path

    def _list(self, path: Path) -> None:
        """Before it is written, so that a killed run's file is known to be ours."""
        if path.name not in self._record.outputs:
            self._record = self._record.model_copy(update={"outputs": [*self._record.outputs, path.name]})
            self._record.write(self._record_path)

    def _save(self, **changes: Any) -> None:
        self._record = self._record.model_copy(update=changes)
        try:
            self._record.write(self._record_path)
        except OutputError as error:
            self.failures.append(str(error))

    def _colour_tables(self) -> dict[str, str]:
        if self._plan is None or not (self._options.colour_table or any("labels_" in name for name in self._ours)):
            return {}
        with TemporaryDirectory() as scratch:  # their usual names may be taken in the output folder
            paths = write_colour_tables(self._plan.class_names, Path(scratch))
            return {path.name: path.read_text("utf-8") for path in paths}
