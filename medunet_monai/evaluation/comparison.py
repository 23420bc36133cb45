"""One table for several networks that were cross-validated on the same folds."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass, replace
from operator import attrgetter
from pathlib import Path
from statistics import fmean, stdev

from scipy.special import stdtrit

from medunet_monai.errors import DatasetError
from medunet_monai.evaluation.scoring import MEASURES, Score
from medunet_monai.evaluation.summary import TITLES, case_means, distance_unit, finite_mean, grouped, unmatched
from medunet_monai.io.atomic import write_text
from medunet_monai.tables import csv_text, markdown_table, markdown_text

_SHOWN = ("dice", "iou", "mean_iou", "recall", "pixel_accuracy", "hausdorff95")
_CONFIDENCE = 0.95


@dataclass(frozen=True, kw_only=True)
class NetworkResult:
    name: str
    folds: Sequence[Sequence[Score]]  # each fold's validation rows
    parameters: int
    seconds_per_case: float


@dataclass(frozen=True)
class Spread:
    mean: float
    deviation: float  # the sample standard deviation over folds; NaN with one fold


@dataclass(frozen=True)
class Difference:
    """In Dice, against the first network, with a Student's t interval over patients."""

    mean: float = math.nan
    low: float = math.nan
    high: float = math.nan
    patients: int | None = None


@dataclass(frozen=True)
class Line:
    result: NetworkResult
    measures: dict[str, Spread]
    class_dice: dict[str, Spread]
    difference: Difference


@dataclass(frozen=True)
class Comparison:
    lines: tuple[Line, ...]

    def markdown(self) -> str:
        first = self.lines[0]
        shown = [name for name in _SHOWN if any(not math.isnan(line.measures[name].mean) for line in self.lines)]
        classes = list(first.class_dice) if len(first.class_dice) > 1 else []
        header = ["Network", "Parameters", "Seconds per case", *(TITLES[name] for name in shown)]
        header += [*(f"Dice, {name}" for name in classes), "Dice difference (95% CI)"]
        rows = [
            [
                line.result.name,
                f"{line.result.parameters:,}",
                f"{line.result.seconds_per_case:.3g}",
                *(_spread_text(line.measures[name]) for name in shown),
                *(_spread_text(line.class_dice[name]) for name in classes),
                _difference_text(line.difference),
            ]
            for line in self.lines
        ]
        notes = [f"Mean ± standard deviation over {len(first.result.folds)} fold(s), each patient counting once."]
        if len(self.lines) > 1:
            notes.append(f"Differences are from {markdown_text(first.result.name)}, paired by patient.")
        if "hausdorff95" in shown:
            notes.append(f"HD95 is in {distance_unit(_rows(first.result))}.")
        notes += [
            f"{markdown_text(line.result.name)} wholly missed or invented a class {count} time(s): HD95 omits those."
            for line in self.lines
            if (count := unmatched(_rows(line.result)))
        ]
        return markdown_table(header, rows) + "\n" + "\n".join(notes) + "\n"

    def csv(self) -> str:
        names = [*MEASURES, *(f"dice_{name}" for name in self.lines[0].class_dice)]
        header = ["network", "parameters", "seconds_per_case", "folds", "unmatched"]
        header += ["dice_difference", "dice_difference_low", "dice_difference_high", "paired_patients"]
        header += [f"{name}_{part}" for name in names for part in ("mean", "sd")]
        rows = []
        for line in self.lines:
            result, spreads = line.result, [*line.measures.values(), *line.class_dice.values()]
            row = [result.name, result.parameters, result.seconds_per_case, len(result.folds), unmatched(_rows(result))]
            rows.append([*row, *astuple(line.difference), *(value for each in spreads for value in astuple(each))])
        return csv_text(header, rows)

    def write(self, folder: str | Path) -> None:
        """Writes comparison.md and comparison.csv."""
        write_text(Path(folder) / "comparison.md", self.markdown())
        write_text(Path(folder) / "comparison.csv", self.csv())


def compare(results: Sequence[NetworkResult]) -> Comparison:
    """Every network must have been scored on the same cases and classes, fold for fold."""
    if not results or not _rows(results[0]):
        raise DatasetError("There are no scores to compare. Finish at least one fold.")
    first = results[0]
    classes = dict.fromkeys(row.class_name for row in _rows(first))
    lines = []
    for result in results:
        if _cells(result) != _cells(first):
            raise DatasetError(
                f"{result.name} and {first.name} were scored on other cases. Run the same folds for both."
            )
        by_class = [grouped(fold, attrgetter("class_name")) for fold in result.folds]
        lines.append(
            Line(
                result,
                {measure: _spread(result.folds, measure) for measure in MEASURES},
                {name: _spread([fold.get(name, []) for fold in by_class], "dice") for name in classes},
                Difference() if result is first else _difference(_rows(result), _rows(first)),
            )
        )
    return Comparison(tuple(lines))


def _rows(result: NetworkResult) -> list[Score]:
    return [row for fold in result.folds for row in fold]


def _cells(result: NetworkResult) -> list[list[tuple[str, str, str]]]:
    return [sorted((row.patient, row.case, row.class_name) for row in fold) for fold in result.folds]


def _patient_means(rows: Iterable[Score], measure: str) -> dict[str, float]:
    patients = grouped(rows, attrgetter("patient"))
    return {patient: finite_mean(case_means(group, measure).values()) for patient, group in patients.items()}


def _spread(folds: Sequence[Sequence[Score]], measure: str) -> Spread:
    means = [finite_mean(_patient_means(fold, measure).values()) for fold in folds]
    finite = [mean for mean in means if math.isfinite(mean)]
    return Spread(finite_mean(means), stdev(finite) if len(finite) > 1 else math.nan)


def _difference(rows: list[Score], baseline: list[Score]) -> Difference:
    before = {(row.case, row.class_name): row.dice for row in baseline}
    gains = (replace(row, dice=_gain(row.dice, before[row.case, row.class_name])) for row in rows)
    values = [value for value in _patient_means(gains, "dice").values() if not math.isnan(value)]
    if len(values) < 2:
        return Difference(finite_mean(values), patients=len(values))
    margin = float(stdtrit(len(values) - 1, (1 + _CONFIDENCE) / 2)) * stdev(values) / math.sqrt(len(values))
    return Difference(fmean(values), fmean(values) - margin, fmean(values) + margin, len(values))


def _gain(dice: float, baseline: float) -> float:
    """Where only one network invents an absent class, the other was right, and counts as 1."""
    if math.isnan(dice) and math.isnan(baseline):
        return math.nan
    return (1 if math.isnan(dice) else dice) - (1 if math.isnan(baseline) else baseline)


def _spread_text(spread: Spread) -> str | None:
    if math.isnan(spread.mean):
        return None
    return f"{spread.mean:.3f}" + ("" if math.isnan(spread.deviation) else f" ± {spread.deviation:.3f}")


def _difference_text(difference: Difference) -> str | None:
    if math.isnan(difference.mean):
        return None
    interval = "" if math.isnan(difference.low) else f" ({difference.low:+.3f} to {difference.high:+.3f})"
    return f"{difference.mean:+.3f}{interval}"
