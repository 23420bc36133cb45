"""One job: the scans under a path, into an output folder."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from medunet_monai.errors import InputError, MedunetError, OutputError
from medunet_monai.inference.memory import refusing_when_memory_ends
from medunet_monai.io.identity import change_stamp, content_digest
from medunet_monai.io.labels.grid import on_grid
from medunet_monai.io.read import read_scan
from medunet_monai.io.refusals import one_line
from medunet_monai.plan import Plan
from medunet_monai.prediction.folder import OutputFolder
from medunet_monai.prediction.following import follow_correction
from medunet_monai.prediction.inputs import Inputs
from medunet_monai.prediction.method import Method
from medunet_monai.prediction.options import JobOptions
from medunet_monai.prediction.outcomes import Action, CaseOutcome, JobResult
from medunet_monai.prediction.overview import Overview
from medunet_monai.prediction.recognition import slice_checksums
from medunet_monai.prediction.records import Record, Refusal
from medunet_monai.prediction.result import RECORD, Result
from medunet_monai.prediction.saving import Draft, save_result
from medunet_monai.prediction.tasks import Need, Task, plan_tasks, wanted_outputs
from medunet_monai.preprocessing.suitability import check_scan
from medunet_monai.scan import Scan, Source


class PredictionJob(AbstractContextManager):
    """Locks the folder and plans every case at construction. `save` or `fail` each of `pending`, then `finish`."""

    def __init__(
        self,
        input_path: str | Path,
        folder: OutputFolder,
        method: Method | Callable[[Inputs], Mapping[Source, Method]],
        options: JobOptions,
        *,
        plan: Plan | None = None,
        exclude: Callable[[Path], bool] = lambda _: False,
    ) -> None:
        self.folder, self.options, self.plan = folder, options, plan
        self.outcomes: dict[Source, CaseOutcome] = {}
        open_folder = folder.survey if options.dry_run else folder.open
        try:
            # An existing folder first, as the inputs may lie in it. A new one only once there is something to write.
            if exists := folder.path.is_dir():
                open_folder()
            self.inputs = Inputs(input_path, series=options.series, exclude=exclude)
            methods = dict.fromkeys(self.inputs.sources, method) if isinstance(method, Method) else method(self.inputs)
            if not exists:
                open_folder()
            self.tasks = plan_tasks(self.inputs, methods, folder, options, plan)
        except BaseException:
            folder.close()
            raise
        self.pending = [s for s, task in self.tasks.items() if task.need is Need.LABELS and not options.dry_run]

    def __exit__(self, *_: object) -> None:
        self.folder.close()

    def save(self, source: Source, draft: Draft) -> None:
        """Write the whole result, or note why not. Any earlier one stays until then."""
        task = self.tasks[source]

        def write() -> tuple[Result, list[str]]:
            about = self._about_input(task, draft.scan) | {
                "provenance": task.method.provenance,
                "plan_sha256": task.method.plan_sha256,
                "licence": task.method.licence,
                "origin": "given" if task.method.is_given else "predicted",
                "label_values": draft.plan.label_values if self.options.label_values else (),
            }
            kind, images = self.inputs.image_kind(source), self._water_and_fat(task, draft.scan)
            complete = replace(draft, image_kind=kind, water_and_fat=images)
            kinds = wanted_outputs(self.options, task.earlier)
            return save_result(complete, task.stem, about, kinds=kinds, earlier=task.earlier)

        self._attempt(task, write)

    def fail(self, source: Source, message: str, action: Action = "refused") -> None:
        """Note why a case has no new result."""
        task = self.tasks[source]
        named = any(str(path) in message for path in (source.path, *source.files, task.stem.path()))
        line = one_line(message if named else f"{source.path}{_which(source)}: {message}")
        self.outcomes[source] = replace(task.outcome(), action=action, message=line)

    def finish(self, *, report: bool = True) -> JobResult:
        """Follow corrections, and write the table and the page for every result in the folder."""
        for source, task in self.tasks.items():
            if self.options.dry_run:
                self._foresee(task)
            elif task.need is Need.MEASURING:
                self._attempt(task, lambda: self._follow(task))  # noqa: B023
            elif task.need is Need.NOTHING:
                self._attempt(task, lambda: self._renew_record(task))  # noqa: B023
            elif source not in self.outcomes:
                self.fail(source, "the run did not reach it. Run again.")
        cases = [self.outcomes[source] for source in self.tasks]
        cases += [CaseOutcome(name=self.inputs.case_of(p), action="refused", message=m) for p, m in self.inputs.refused]
        skipped = [one_line(f"{self.inputs.relative(path)}: {reason}") for path, reason in self.inputs.skipped]
        if self.options.dry_run:
            return JobResult(cases=cases, skipped=skipped)

        self.folder.check_in_place()
        overview = Overview(self.folder, self.options, self.plan)
        provenance = next((task.method.provenance for task in self.tasks.values()), None)
        overview.note_run(provenance, self._refusals(), self.inputs.covers)
        page = overview.write(skipped, self._source_of) if report else None
        failures = list(dict.fromkeys([case.message for case in cases if case.failed] + overview.failures))
        return JobResult(cases=cases, failures=failures, skipped=skipped, report=page, notices=overview.notices)

    def _attempt(self, task: Task, write: Callable[[], tuple[Result, list[str]]]) -> None:
        self.folder.check_in_place()
        try:
            with refusing_when_memory_ends():
                result, set_aside = write()
        except MedunetError as error:
            self.folder.check_in_place()
            self.fail(task.source, str(error), "not written" if isinstance(error, OutputError) else "refused")
            return
        kept = f"Kept beside it: {', '.join(set_aside)}." if set_aside else ""
        self.outcomes[task.source] = replace(task.outcome(), result=result, message=f"{task.message} {kept}".strip())

    def _follow(self, task: Task) -> tuple[Result, list[str]]:
        assert task.earlier and task.correction
        scan = read_scan(task.source)
        return follow_correction(
            task.earlier,
            task.correction,
            scan,
            plan=self.plan,
            about=self._about_input(task, scan),
            kinds=wanted_outputs(self.options, task.earlier),
            water_and_fat=self._water_and_fat(task, scan),
        )

    def _renew_record(self, task: Task) -> tuple[Result, list[str]]:
        """A finished case's input may have moved, and --columns may name other tags."""
        assert task.earlier
        record = task.earlier.record.model_copy(update=self._about_input(task))
        if record != task.earlier.record:
            record.write(task.stem.path(RECORD))
        return Result(task.stem, record), []

    def _foresee(self, task: Task) -> None:
        self.outcomes[task.source] = task.outcome()
        try:
            if task.need is Need.LABELS and self.plan and not task.method.is_given:
                check_scan(read_scan(task.source), self.plan)
        except InputError as error:
            self.fail(task.source, str(error))

    def _about_input(self, task: Task, scan: Scan | None = None) -> dict[str, Any]:
        source, inputs = task.source, self.inputs
        about = {
            "case": str(source.name),
            "input_folder": inputs.root_name,
            "input_folder_sha256": inputs.root_sha256,
            "input_path": inputs.relative(source.path),
            "input_file": inputs.relative(min(source.files)),
            "input_sha256": task.digest or content_digest(source),
            "series": source.series,
            "tags": self._tags(source),
        }
        if scan is None:
            return about
        if change_stamp(source) != task.stamp:  # the labels may come from what the file held before
            about["input_sha256"] = None
        return about | {"slice_checksums": slice_checksums(scan)}

    def _tags(self, source: Source) -> dict[str, str]:
        if not self.options.columns or source.series is None:
            return {}
        from medunet_monai.io.dicom.facts import read_tags  # pydicom is slow to import

        return read_tags(source, self.options.columns)

    def _water_and_fat(self, task: Task, scan: Scan) -> tuple[np.ndarray, np.ndarray] | None:
        """On the scan's grid. If one cannot be read, its own case says so, and a later run adds the fraction."""
        with suppress(MedunetError):
            if pair := task.water_and_fat:
                images = (scan if source == task.source else read_scan(source) for source in pair)
                water, fat = (on_grid(image.voxels[0], image, scan, task.source.path) for image in images)
                return water, fat
        return None

    def _source_of(self, record: Record) -> Source | None:
        """The scan of a result that is none of this job's, such as another bundle's."""
        same = (source for source, task in self.tasks.items() if task.digest and task.digest == record.input_sha256)
        return next(same, None) or self.inputs.source_of(record)

    def _refusals(self) -> list[Refusal]:
        inputs = self.inputs

        def refusal(case: str, path: Path, reason: str, **facts: Any) -> Refusal:
            root, place = inputs.root_sha256, inputs.relative(path)
            return Refusal(case=case, input_folder_sha256=root, input_path=place, reason=reason, **facts)

        refusals = [refusal(inputs.case_of(path), path, message) for path, message in inputs.refused]
        for source, outcome in self.outcomes.items():
            if outcome.failed and self.tasks[source].need is not Need.MEASURING:  # that one keeps its row
                tags = {}
                with suppress(InputError):
                    tags = self._tags(source)
                refusals.append(refusal(outcome.name, source.path, outcome.message, series=source.series, tags=tags))
        return refusals


def _which(source: Source) -> str:
    """A folder can hold several series."""
    return f" ({source.name.name})" if source.series and source.name.name != source.path.name else ""
