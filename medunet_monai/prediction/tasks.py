"""Decides what each scan needs, and where its result goes. Nothing is written here."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path

from medunet_monai.io.identity import change_stamp
from medunet_monai.measuring.image_kinds import UNSUITED_IMAGES
from medunet_monai.plan import Plan
from medunet_monai.prediction.corrections import changed_files, corrected_file
from medunet_monai.prediction.folder import OutputFolder
from medunet_monai.prediction.inputs import Inputs
from medunet_monai.prediction.method import Method
from medunet_monai.prediction.naming import name_results
from medunet_monai.prediction.options import JobOptions
from medunet_monai.prediction.outcomes import Action, CaseOutcome
from medunet_monai.prediction.recognition import Recognition
from medunet_monai.prediction.result import Result, Stem
from medunet_monai.scan import Source


class Need(Enum):
    LABELS = auto()  # the method must give them
    MEASURING = auto()  # a person's labels stand, and all else must follow them
    NOTHING = auto()


@dataclass(frozen=True, kw_only=True)
class Task:
    source: Source
    method: Method
    stem: Stem
    need: Need = Need.LABELS
    earlier: Result | None = None  # this scan's and this method's, at `stem`
    is_outgrown: bool = False  # whether `earlier` was made from a part of the scan, or from one that was changing
    correction: Path | None = None  # the file to follow
    water_and_fat: tuple[Source, Source] | None = None  # for a fat fraction
    message: str = ""  # what the user should hear about it
    digest: str | None = None  # of the input, if planning read it
    stamp: int | None = None  # of the input, at planning

    def outcome(self) -> CaseOutcome:
        """If all goes well."""
        labelled: Action = "measured" if self.method.is_given else "replaced" if self.is_outgrown else "segmented"
        actions: dict[Need, Action] = {Need.LABELS: labelled, Need.MEASURING: "corrected", Need.NOTHING: "already done"}
        facts = self.source.series
        words = (
            ()
            if facts is None
            else (
                f"series {facts.number}" * (facts.number is not None),
                facts.description,
                facts.kind,
                f"{len(self.source.slices)} slices",
            )
        )
        return CaseOutcome(
            name=str(self.source.name),
            action=actions[self.need],
            message=self.message,
            series=", ".join(filter(None, words)),
        )


def plan_tasks(
    inputs: Inputs, methods: Mapping[Source, Method], folder: OutputFolder, options: JobOptions, plan: Plan | None
) -> dict[Source, Task]:
    stamps = {source: change_stamp(source) for source in methods}
    known = Recognition(inputs, methods, folder.candidates({folder.path / source.name.parent for source in methods}))
    rivals = {s: next((r for r in known.same_content(s) if not m.owns(r.record)), None) for s, m in methods.items()}
    tags = {s: method.tag if rivals[s] else "" for s, method in methods.items() if s not in known.earlier}
    stems = name_results(tags, methods, folder)
    tasks = {}
    for source, method in methods.items():
        earlier = known.earlier.get(source)
        has_own_fraction = method.is_given or inputs.image_kind(source) not in UNSUITED_IMAGES
        task = Task(
            source=source,
            method=method,
            stem=earlier.stem if earlier else stems[source],
            earlier=earlier,
            water_and_fat=inputs.water_and_fat(source) if has_own_fraction else None,
            digest=known.digests.get(source),
            stamp=stamps[source],
        )
        if earlier is None:
            task = replace(task, message=_neighbour(source, task.stem, rivals[source], folder))
        elif source in known.outgrown:
            task = replace(task, is_outgrown=True, message="It has grown or changed, and replaces its earlier result.")
        else:
            values = plan.label_values if plan and options.label_values and not method.is_given else ()
            task = _revisit(replace(task, message=_moved(earlier, source, folder)), earlier, options, values)
        tasks[source] = task
    return tasks


def wanted_outputs(options: JobOptions, earlier: Result | None) -> set[str]:
    """The optional kinds. A SEG or RTSTRUCT that a result has is kept up to date, asked for or not."""
    had = earlier.files.keys() - {"probabilities"} if earlier else set()
    return {kind for kind in ("dicom_seg", "rtstruct", "probabilities") if getattr(options, kind) or kind in had}


def _revisit(task: Task, earlier: Result, options: JobOptions, label_values: tuple[int, ...]) -> Task:
    """A person's labels outlast new settings and releases. Nothing else does."""
    record, changed = earlier.record, changed_files(earlier)
    correction = corrected_file(earlier, changed)
    is_current = task.method.would_repeat(record) and record.label_values == label_values
    kinds = wanted_outputs(options, earlier) & (
        {"dicom_seg", "rtstruct", "probabilities"} if task.source.series else {"probabilities"}
    )
    is_complete = (
        not changed
        and bool(record.organs)
        and kinds <= record.outputs.keys()
        and all(path.is_file() and path.stat().st_size for path in earlier.files.values())
        and "scan" in record.measured_with
        and ("water_and_fat" in record.measured_with or not task.water_and_fat)
    )
    if is_complete and (is_current or correction):
        return replace(task, need=Need.NOTHING)
    if correction:
        message = f"{task.message} It follows the correction in {correction.name}.".strip()
        return replace(task, need=Need.MEASURING, correction=correction, message=message)
    if earlier.files["labels"] in changed:
        return replace(task, message=f"{task.message} Its label map was empty or damaged, and is made again.".strip())
    return task


def _moved(earlier: Result, source: Source, folder: OutputFolder) -> str:
    if earlier.record.case == str(source.name):
        return ""
    return (
        f"It was seen before as {earlier.record.case}, so its files start with {folder.name_of(earlier.stem.path())}."
    )


def _neighbour(source: Source, stem: Stem, rival: Result | None, folder: OutputFolder) -> str:
    """Says which earlier result stays beside a new one."""
    own = f"so this one's files start with {folder.name_of(stem.path())}"
    if rival:
        maker = (
            "given labels" if rival.record.origin == "given" else f"other weights ({rival.record.provenance['bundle']})"
        )
        return f"The result from {maker} stays as {folder.name_of(rival.stem.path())}, {own}."
    listing = folder.listing(stem.folder)
    if source.name.name in listing.results:
        return f"The result of another scan stays as {source.name}, {own}."
    return "Its record was damaged or missing, so it is made again." if stem.name in listing.remains else ""
