"""Measures a scan's labels, and writes its result: label map, preview, optional files and record."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from medunet_monai.errors import MedunetError
from medunet_monai.figures.preview import write_preview
from medunet_monai.io.slicer import write_seg_nrrd
from medunet_monai.io.write import label_suffix, probability_suffix, write_labels, write_probabilities
from medunet_monai.measuring.confidence import Signals
from medunet_monai.measuring.findings import Finding
from medunet_monai.measuring.measurement import Measurement, measure_labels
from medunet_monai.measuring.sizes import is_volume
from medunet_monai.plan import Plan
from medunet_monai.prediction import staging
from medunet_monai.prediction.corrections import Correction
from medunet_monai.prediction.records import Record
from medunet_monai.prediction.result import DICOM_SEG, PREVIEW, RECORD, RTSTRUCT, SEGMENTS, Result, Stem, seal_of
from medunet_monai.scan import Scan

_DICOM_KINDS = {"dicom_seg": ("DICOM SEG", DICOM_SEG), "rtstruct": ("RTSTRUCT", RTSTRUCT)}


@dataclass(frozen=True, kw_only=True, eq=False)
class Draft:
    """A result that is not on disk yet."""

    scan: Scan
    labels: np.ndarray  # (frames, I, J, K) class indices
    plan: Plan
    signals: Signals | None = None
    probabilities: np.ndarray | None = None  # (classes, I, J, K) uint8
    correction: Correction | None = None
    image_kind: str = ""
    water_and_fat: tuple[np.ndarray, np.ndarray] | None = None
    has_voxels: bool = True  # false where the scan is out of reach, and `scan` gives only the grid
    findings: list[Finding] = field(default_factory=list)  # beyond those that measuring gives
    notes: list[str] = field(default_factory=list)


def save_result(
    draft: Draft, stem: Stem, about: Mapping[str, Any], *, kinds: Collection[str], earlier: Result | None
) -> tuple[Result, list[str]]:
    """Returns the result, and the names of any earlier files that were set aside for it.

    `about` holds the record's fields on the input and the method, and `kinds` the optional outputs that are wanted.
    """
    measured = measure_labels(
        draft.scan,
        draft.labels,
        draft.plan,
        signals=draft.signals,
        predicted=about["origin"] == "predicted",
        image_kind=draft.image_kind,
        water_and_fat=draft.water_and_fat,
        with_intensities=draft.has_voxels,
        known=draft.findings,
    )
    findings = measured.findings
    writers, notes = _writers(draft, measured, findings, about["label_values"], kinds, earlier)
    outputs = dict.fromkeys(kinds) | {kind: stem.name + suffix for kind, (suffix, _) in writers.items()}
    seals = {}
    if draft.correction:
        seals[draft.correction.path.name] = draft.correction.seal
        if earlier and (probabilities := earlier.files.get("probabilities")) and probabilities.is_file():
            outputs["probabilities"] = probabilities.name
    with staging.staging(stem) as stage:
        for kind, (suffix, write) in writers.items():
            if stem.name + suffix not in seals:  # a correction's own file stays as it was saved
                write(stage.path(suffix))
                if kind not in ("preview", "probabilities"):
                    seals[stem.name + suffix] = seal_of(stage.path(suffix))
        record = Record.model_validate(
            dict(about)
            | {
                "written": datetime.now(UTC).isoformat(),
                "outputs": outputs,
                "labels_sha256": seals[str(outputs["labels"])].sha256,
                "seals": seals,
                "class_names": draft.plan.class_names,
                "unit": measured.unit,
                "sizes": [frame.sizes for frame in measured.frames],
                "organs": [frame.organs for frame in measured.frames],
                "measured_with": ["scan"] * draft.has_voxels + ["water_and_fat"] * bool(draft.water_and_fat),
                "findings": findings,
                "notes": list(dict.fromkeys([*draft.notes, *draft.scan.notes, *notes])),
            }
        )
        record.write(stage.path(RECORD))
    return Result(stem, record), staging.finish(stem)


Writers = dict[str, tuple[str, Callable[[Path], object]]]  # by kind of output: its suffix, and what writes it


def _writers(
    draft: Draft,
    measured: Measurement,
    findings: list[Finding],
    values: tuple[int, ...],
    kinds: Collection[str],
    earlier: Result | None,
) -> tuple[Writers, list[str]]:
    """With notes on the wanted kinds that this case cannot have."""
    scan, labels, names, corrected = draft.scan, draft.labels, draft.plan.class_names, draft.correction is not None
    assert scan.source
    has_one_map = len(labels) == 1 and bool(measured.frames[0].extents.counts.any())
    writers: Writers = {
        "labels": (label_suffix(scan.source), lambda path: write_labels(_stored(labels, values), scan, path)),
        "preview": (
            PREVIEW,
            lambda path: write_preview(scan, labels, draft.plan, path, frame=measured.frames[0], corrected=corrected),
        ),
    }
    notes = []
    if has_one_map and is_volume(scan):
        writers["segments"] = SEGMENTS, lambda path: write_seg_nrrd(labels, scan, names, path)
    if (levels := draft.probabilities) is not None:
        writers["probabilities"] = probability_suffix(scan.source), lambda path: write_probabilities(levels, scan, path)
    for kind, (title, suffix) in _DICOM_KINDS.items():
        if kind not in kinds or not draft.has_voxels:
            continue
        if scan.source.series is None or len(labels) > 1:
            notes.append(f"No {title} was written: it needs a DICOM series of one volume to refer to.")
        elif not has_one_map:
            notes.append(f"No {title} was written, since there is nothing to put in it.")
        else:
            writers[kind] = suffix, _dicom_writer(kind, draft, findings, earlier)
    return writers, notes


def _stored(labels: np.ndarray, values: tuple[int, ...]) -> np.ndarray:
    if not values:
        return labels
    return np.array(values, np.result_type(np.min_scalar_type(min(values)), np.min_scalar_type(max(values))))[labels]


def _dicom_writer(kind: str, draft: Draft, findings: list[Finding], earlier: Result | None) -> Callable[[Path], object]:
    from medunet_monai.io.dicom.derived import Marks, ObjectUids  # pydicom is slow to import
    from medunet_monai.io.dicom.rtstruct import write_rtstruct
    from medunet_monai.io.dicom.seg import write_dicom_seg

    replaces = []
    if earlier and kind in earlier.files:
        with suppress(MedunetError, OSError):
            replaces.append(ObjectUids.of(earlier.files[kind]))
    doubts = tuple(finding.message for finding in findings if finding.kind.is_doubt)
    marks = Marks(doubts=doubts, corrected=draft.correction is not None, replaces=tuple(replaces))
    write = write_dicom_seg if kind == "dicom_seg" else write_rtstruct
    return lambda path: write(draft.labels, draft.scan, draft.plan.class_names, path, marks=marks)
