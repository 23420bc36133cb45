"""`medunet measure`: the prediction job, with the user's label maps in place of a network."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
from scipy import ndimage

from medunet_monai import __version__
from medunet_monai.class_names import side_of
from medunet_monai.errors import InputError
from medunet_monai.inference.memory import refusing_when_memory_ends
from medunet_monai.io.labels.grid import on_grid
from medunet_monai.io.labels.read import dicom_label_modality, label_files, read_labels
from medunet_monai.io.masks import read_mask
from medunet_monai.io.read import read_scan
from medunet_monai.io.refusals import refusal, refusing
from medunet_monai.measuring.extents import find_extents
from medunet_monai.measuring.findings import Finding, Kind, check_frame
from medunet_monai.plan import Plan
from medunet_monai.prediction.folder import OutputFolder
from medunet_monai.prediction.inputs import Inputs
from medunet_monai.prediction.job import PredictionJob
from medunet_monai.prediction.method import Method
from medunet_monai.prediction.options import JobOptions
from medunet_monai.prediction.outcomes import JobResult, log_result
from medunet_monai.prediction.pairing import LabelMap, Pairing, is_among_labels
from medunet_monai.prediction.result import seal_of
from medunet_monai.prediction.saving import Draft
from medunet_monai.scan import Scan, Source


def measure(
    scans: str | Path,
    labels: str | Path,
    output_dir: str | Path,
    *,
    names: Mapping[int, str] | Sequence[str] = (),
    series: Sequence[str] = (),
    columns: Sequence[str] = (),
    dicom_seg: bool = False,
    rtstruct: bool = False,
    dry_run: bool = False,
) -> JobResult:
    """Sizes, intensities and previews for label maps from anywhere, on their scans and those scans' siblings.

    `names` says what the values of a plain label map mean: by value, or in order from 1.
    """
    options = JobOptions(series=series, columns=columns, dicom_seg=dicom_seg, rtstruct=rtstruct, dry_run=dry_run)  # type: ignore[arg-type]
    scans, labels = Path(scans), Path(labels)
    named = dict(names) if isinstance(names, Mapping) else dict(enumerate(names, 1))
    maps: dict[Source, LabelMap] = {}

    def methods(inputs: Inputs) -> dict[Source, Method]:
        pairing = Pairing(labels, scans, inputs.found)
        maps.update(pairing.maps)
        inputs.refused += pairing.refused
        inputs.skipped += [(s.path, f"{s.name.name}, which has no label map") for s in inputs.sources if s not in maps]
        made = {label_map: _method(label_map.path, named) for label_map in set(maps.values())}
        return {source: made[maps[source]] for source in inputs.sources if source in maps}

    exclude = partial(is_among_labels, labels=labels, scans=scans)
    original = lru_cache(maxsize=1)(partial(_original, names=named))
    with PredictionJob(scans, OutputFolder(output_dir), methods, options, exclude=exclude) as job:
        for source in sorted(job.pending, key=lambda source: maps[source].path):
            try:
                with refusing_when_memory_ends():
                    draft = _draft(source, maps[source], original(maps[source]))
            except InputError as error:
                job.fail(source, str(error))
            else:
                job.save(source, draft)
        result = job.finish()
    log_result(result, dry_run=dry_run)
    return result


def _method(path: Path, names: dict[int, str]) -> Method:
    """The label map's place tells it from others of the same scan, and its content whether it has changed."""
    with refusing(path, "a label map"):
        content = [(file.path.name, seal_of(file.path).sha256) for file in label_files(path)]
    settings = {"content": hashlib.sha256(repr((content, names)).encode(errors="replace")).hexdigest()}
    place = hashlib.sha256(os.fsencode(path.resolve())).hexdigest()
    provenance = {"bundle": None, "weights_sha256": None, "version": __version__, "labels": place, "settings": settings}
    return Method(provenance=provenance, plan_sha256="")


@dataclass(frozen=True, kw_only=True, eq=False)
class _Original:
    """A label map on the grid that it was drawn on."""

    labels: np.ndarray
    grid: Scan
    source: Source | None  # None where that grid is no scan's
    plan: Plan
    notes: list[str]


def _original(label_map: LabelMap, names: dict[int, str]) -> _Original:
    path, problem = label_map.path, None
    for source in label_map.owners:
        try:
            scan = read_scan(source)
            return _read(path, scan, source, names)
        except InputError as error:
            problem = error
    first = label_files(path)[0].path
    if problem and dicom_label_modality(first):
        raise problem
    return _read(path, read_mask(first), None, names)


def _read(path: Path, grid: Scan, source: Source | None, names: dict[int, str]) -> _Original:
    found = read_labels(path, grid, names=names or None)
    class_names = tuple(found.class_names) if found.class_names[1:] else ("background", "class 1")
    left, right = (
        tuple(n for n, name in enumerate(class_names) if side_of(name) == side) for side in ("left", "right")
    )
    plan = Plan(class_names=class_names, left_classes=left, right_classes=right)
    labels = found.numbered_as(class_names).astype(plan.label_dtype, copy=False)
    return _Original(labels=labels, grid=grid, source=source, plan=plan, notes=list(found.notes))


def _draft(source: Source, label_map: LabelMap, original: _Original) -> Draft:
    notes, findings = [f"The labels are those of {label_map.path.name}.", *original.notes], []
    if source == original.source:
        scan, labels = original.grid, original.labels
    else:
        scan = read_scan(source)
        try:
            labels = on_grid(original.labels, original.grid, scan, label_map.path)
        except InputError:
            labels = _laid_over(original, scan, label_map.path)
            notes.append("They were drawn on another grid, and laid over this one by position, without registration.")
        if original.source:  # an organ that is cut there is cut here, however far this scan reaches
            there = check_frame(original.grid, find_extents(original.labels, original.plan.classes), [], original.plan)
            findings += [finding for finding in there if finding.kind is Kind.CUT]
    if source.series is None and (source in label_map.siblings or not label_map.is_certain):
        message = f"Only its folder ties this scan to {label_map.path.name}. Check that they show the same patient."
        findings.append(Finding(Kind.BORROWED, None, message))
    frames = np.broadcast_to(labels, (len(scan.voxels) if scan.calibrated else 1, *labels.shape))
    return Draft(scan=scan, labels=frames, plan=original.plan, findings=findings, notes=notes)


def _laid_over(original: _Original, scan: Scan, path: Path) -> np.ndarray:
    """Each voxel gets the label at its centre's place in the patient."""
    grid = original.grid
    if not (scan.calibrated and scan.oriented and grid.calibrated and grid.oriented):
        raise refusal(path, "lies on another grid than the scan, and one of them gives no position. Use one grid.")
    to_original = np.linalg.solve(grid.affine, scan.affine)
    labels = np.zeros(scan.voxels.shape[1:], original.labels.dtype, order="F")
    ndimage.affine_transform(original.labels, to_original, output=labels, order=0, mode="grid-constant")
    if original.source is None and original.labels.any() and not labels.any():
        raise refusal(path, "lies wholly outside the scan. Give the scan that it was drawn on.")
    return labels
