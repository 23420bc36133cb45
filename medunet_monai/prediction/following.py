"""Makes a result follow a person's correction: its sizes, intensities, preview and every other copy of the labels."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from medunet_monai.io.masks import read_mask
from medunet_monai.plan import Plan
from medunet_monai.prediction.corrections import read_correction
from medunet_monai.prediction.result import Result
from medunet_monai.prediction.saving import Draft, save_result
from medunet_monai.scan import Scan

WITHOUT_SCAN = (
    "The scan was not among this run's inputs. Predict it again for its intensities, preview and DICOM files."
)


def follow_correction(
    result: Result,
    path: Path,
    scan: Scan | None,
    *,
    plan: Plan | None = None,
    about: dict[str, Any] | None = None,
    kinds: set[str] | None = None,
    water_and_fat: tuple[np.ndarray, np.ndarray] | None = None,
) -> tuple[Result, list[str]]:
    """As `save_result`. `path` holds the correction, and `about` any of the record's fields that have changed."""
    record = result.record
    grid = scan or _grid_of(result)
    correction = read_correction(path, grid, record)
    draft = Draft(
        scan=grid,
        labels=correction.labels,
        plan=plan if plan and plan.class_names == record.names else Plan(class_names=record.names),
        correction=correction,
        water_and_fat=water_and_fat,
        has_voxels=scan is not None,
        notes=[f"The labels were corrected in {path.name}.", *correction.notes, *[WITHOUT_SCAN] * (scan is None)],
    )
    fields = dict(record) | (about or {}) | {"origin": "corrected", "corrected": True, "correction": path.name}
    wanted = (kinds or set()) | ({"dicom_seg", "rtstruct"} & record.outputs.keys())
    return save_result(draft, result.stem, fields, kinds=wanted, earlier=result)


def _grid_of(result: Result) -> Scan:
    """The label map in place of the scan, so that the preview shows the organs in grey."""
    mask = read_mask(result.files["labels"])
    return replace(mask, notes=[])
