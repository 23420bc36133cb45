"""Means of per-case scores, by class and sequence."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from statistics import fmean
from typing import Any

from medunet_monai.evaluation.scoring import MEASURES, Score

TITLES = {
    "dice": "Dice",
    "iou": "IoU",
    "recall": "Recall",
    "accuracy": "Accuracy",
    "pixel_accuracy": "Pixel accuracy",
    "mean_iou": "Mean IoU",
    "hausdorff": "Hausdorff",
    "hausdorff95": "HD95",
    "ravd": "RAVD %",
    "assd": "ASSD",
    "mssd": "MSSD",
    "chaos_score": "CHAOS score",
    "surface_dice": "Surface Dice",
}
CASE_MEASURES = ("pixel_accuracy", "mean_iou")
CLASS_MEASURES = tuple(measure for measure in MEASURES if measure not in CASE_MEASURES)


def finite_mean(values: Iterable[float]) -> float:
    """Infinite distances are counted apart, as `unmatched`; where nothing else is left, the mean is infinite too."""
    defined = [value for value in values if not math.isnan(value)]
    finite = [value for value in defined if math.isfinite(value)]
    return fmean(finite or defined or [math.nan])


def mean_of(rows: Iterable[Score], measure: str = "dice") -> float | None:
    """None where no row has the measure."""
    mean = finite_mean(map(attrgetter(measure), rows))
    return None if math.isnan(mean) else mean


def class_means(rows: Iterable[Score], class_names: Sequence[str], measure: str = "dice") -> dict[str, float | None]:
    """Each foreground class's mean over cases."""
    by_class = grouped(rows, attrgetter("class_name"))
    return {name: mean_of(by_class.get(name, ()), measure) for name in class_names[1:]}


def score_summary(rows: Sequence[Score], class_names: Sequence[str]) -> dict[str, Any]:
    """Means only, for a bundle's metadata: nothing in it belongs to one case. Lists follow the foreground classes."""

    def per_class(chosen: Sequence[Score], measure: str) -> list[float | None]:
        means = class_means(chosen, class_names, measure)
        return [None if (mean := means[name]) is None else round(mean, 4) for name in class_names[1:]]

    sequences = grouped(rows, attrgetter("sequence"))
    return {
        "patients": len({row.patient for row in rows}),
        "cases": len({row.case for row in rows}),
        "dice_by_sequence": {name: per_class(sequences[name], "dice") for name in sorted(sequences) if name},
        **{measure: per_class(rows, measure) for measure in ("dice", "iou", "chaos_score", "surface_dice")},
    }


def unmatched(rows: Iterable[Score]) -> int:
    """How often a class is in only one of the two maps, so that its distances are infinite."""
    return sum(math.isinf(row.hausdorff) for row in rows)


def grouped(rows: Iterable[Score], key: Callable[[Score], str]) -> dict[str, list[Score]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return dict(groups)


def case_means(rows: Iterable[Score], measure: str) -> dict[str, float]:
    """Each case's mean over its classes."""
    cases = grouped(rows, attrgetter("case"))
    return {case: finite_mean(map(attrgetter(measure), group)) for case, group in cases.items()}


def patient_means(rows: Iterable[Score], measure: str) -> dict[str, float]:
    """Each patient's mean over their cases."""
    patients = grouped(rows, attrgetter("patient"))
    return {patient: finite_mean(case_means(group, measure).values()) for patient, group in patients.items()}


def distance_unit(rows: Iterable[Score]) -> str:
    return " or ".join(sorted({row.unit for row in rows}))


def summarise(rows: Sequence[Score]) -> list[dict[str, str | int | float]]:
    """A line for each class, with its mean over cases; then the mean of those. The same per sequence comes first."""
    sequences = grouped(rows, attrgetter("sequence"))
    parts = [*(sequences.items() if len(sequences) > 1 else ()), ("all", list(rows))]
    lines = []
    for sequence, part in parts:
        classes = grouped((row for row in part if not math.isnan(row.dice)), attrgetter("class_name"))
        order = [name for name in dict.fromkeys(row.class_name for row in rows) if name in classes]
        lines += [_line(sequence, name, [classes[name]]) for name in order]
        if len(classes) > 1:
            lines.append(_line(sequence, "mean", list(classes.values())))
    return lines


def _line(sequence: str, name: str, classes: list[list[Score]]) -> dict[str, str | int | float]:
    rows = [row for group in classes for row in group]
    means = {
        measure: finite_mean(finite_mean(map(attrgetter(measure), group)) for group in classes)
        for measure in CLASS_MEASURES
    }
    return {
        "sequence": sequence,
        "class_name": name,
        "cases": len({row.case for row in rows}),
        "unmatched": unmatched(rows),
        **means,
    }
