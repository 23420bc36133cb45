"""One case's scores, as a row for each class, and the file that stores such rows."""

import csv
import math
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass, fields
from pathlib import Path

import numpy as np

from medunet_monai.datasets.records import Case, LabelledScan
from medunet_monai.errors import InputError
from medunet_monai.io.atomic import write_text
from medunet_monai.metrics.chaos import chaos_measures
from medunet_monai.metrics.overlap import confusion, overlap_scores
from medunet_monai.metrics.surface import border_distances, padded_box
from medunet_monai.tables import csv_original, csv_text


@dataclass(frozen=True, kw_only=True)
class Score:
    """One class in one case; `docs/evaluation.md` defines the measures. NaN means undefined or not measured."""

    case: str = ""
    patient: str = ""
    sequence: str = ""
    class_name: str
    unit: str = "mm"  # of the distances: "px" where the scan has no spacing
    dice: float = math.nan
    iou: float = math.nan
    recall: float = math.nan
    accuracy: float = math.nan
    pixel_accuracy: float = math.nan  # this and mean_iou belong to the whole case, background included
    mean_iou: float = math.nan
    hausdorff: float = math.nan
    hausdorff95: float = math.nan
    ravd: float = math.nan
    assd: float = math.nan
    mssd: float = math.nan
    chaos_score: float = math.nan
    surface_dice: float = math.nan


TOLERANCE = 2.0  # of surface Dice, in the unit of the distances
COLUMNS = tuple(field.name for field in fields(Score))
MEASURES = tuple(field.name for field in fields(Score) if field.type is float)


def score_case(
    predicted: np.ndarray,
    reference: LabelledScan,
    class_names: Sequence[str],
    *,
    surfaces: bool = True,
    case: Case | None = None,
    tolerance: float = TOLERANCE,
) -> list[Score]:
    """A row for each foreground class, named after `case`. `surfaces=False` leaves out the distance measures.

    Classes that the reference does not label get no row, and where they are predicted counts as background.
    """
    if reference.unknown_classes:
        predicted = np.where(np.isin(predicted, list(reference.unknown_classes)), 0, predicted)
    counts = confusion(predicted, reference.labels, len(class_names), reference.scored)
    overlap = overlap_scores(counts)
    rows = []
    for index, name in enumerate(class_names[1:], start=1):
        if index in reference.unknown_classes:
            continue
        measures = {measure: float(values[index]) for measure, values in overlap.items()}
        if counts.any():
            measures["pixel_accuracy"] = float(np.trace(counts) / counts.sum())
            measures["mean_iou"] = float(np.nanmean(overlap["iou"]))
        if surfaces and not math.isnan(measures["dice"]):
            measures |= _distances(predicted == index, reference.labels == index, reference, tolerance)
        rows.append(
            Score(
                case=case.name if case else "",
                patient=case.patient if case else "",
                sequence=case.sequence if case else "",
                class_name=name,
                unit="mm" if reference.scan.calibrated else "px",
                **measures,
            )
        )
    return rows


def _distances(found: np.ndarray, true: np.ndarray, reference: LabelledScan, tolerance: float) -> dict[str, float]:
    box = padded_box(found | true) or ...
    found, true = found[box], true[box]
    for region in (reference.field_of_view, reference.known):
        if region is not None:
            found, true = (np.logical_and(mask, region[box]) for mask in (found, true))
    axes, unknown = reference.scan.affine[:3, :3], None if reference.known is None else ~reference.known[box]
    distances = border_distances(found, true, axes, unknown=unknown)
    measures = {
        "hausdorff": distances.largest(),
        "hausdorff95": distances.percentile(95),
        "surface_dice": distances.share_within(tolerance),
    }
    measures |= chaos_measures(found, true, axes, unknown=unknown)
    if not reference.scan.calibrated:
        del measures["chaos_score"]  # its limits are in mm
    return measures


def write_scores(rows: Iterable[Score], path: str | Path) -> None:
    write_text(Path(path), csv_text(COLUMNS, map(astuple, rows)))


def read_scores(path: str | Path) -> list[Score]:
    """The rows that `write_scores` stored."""
    try:
        with Path(path).open(encoding="utf-8-sig", newline="") as file:
            header, *lines = filter(any, csv.reader(file))
        if {*header, "surface_dice"} != set(COLUMNS):  # older tables lack that one
            raise ValueError(f"its columns must be {','.join(COLUMNS)}")
        return [Score(**_parsed(header, line)) for line in lines]
    except (OSError, ValueError, csv.Error) as error:
        raise InputError(f"{path}: not a table of scores as medunet writes it ({error}). Score again.") from error


def _parsed(header: list[str], line: list[str]) -> dict:
    cells = zip(header, line, strict=True)
    return {name: float(cell or "nan") if name in MEASURES else csv_original(cell) for name, cell in cells}
