"""One table for several networks that were cross-validated on the same folds."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass, replace
from operator import attrgetter
from pathlib import Path
from statistics import stdev

from medunet_monai.errors import DatasetError
from medunet_monai.evaluation.differences import Difference, dice_difference
from medunet_monai.evaluation.scoring import MEASURES, Score
from medunet_monai.evaluation.summary import TITLES, distance_unit, finite_mean, grouped, patient_means, unmatched
from medunet_monai.io.atomic import write_text
from medunet_monai.tables import csv_text, markdown_table, markdown_text

_SHOWN = ("dice", "iou", "mean_iou", "recall", "pixel_accuracy", "hausdorff95")

Folds = Sequence[Sequence[Score]]  # each fold's validation rows


@dataclass(frozen=True, kw_only=True)
class NetworkResult:
    name: str
    seeds: Sequence[Folds]  # a whole cross-validation for each seed
    parameters: int
    seconds_per_case: float


@dataclass(frozen=True)
class Spread:
    mean: float
    deviation: float  # the sample standard deviation over folds; NaN with one fold


@dataclass(frozen=True)
class Line:
    result: NetworkResult
    measures: dict[str, Spread]
    class_dice: dict[str, Spread]
    difference: Difference  # in Dice, against the first network
    seed_deviation: float  # the sample standard deviation of the mean Dice over seeds; NaN with one seed


@dataclass(frozen=True)
class Comparison:
    lines: tuple[Line, ...]

    def markdown(self) -> str:
        first = self.lines[0]
        shown = [name for name in _SHOWN if any(not math.isnan(line.measures[name].mean) for line in self.lines)]
        classes = list(first.class_dice) if len(first.class_dice) > 1 else []
        header = ["Network", "Parameters", "Seconds per case", *(TITLES[name] for name in shown)]
        seeded = any(len(line.result.seeds) > 1 for line in self.lines)
        header += [*(f"Dice, {name}" for name in classes), *["Dice SD over seeds"] * seeded, "Dice difference (95% CI)"]
        rows = [
            [
                line.result.name,
                f"{line.result.parameters:,}",
                f"{line.result.seconds_per_case:.3g}",
                *(spread_text(line.measures[name]) for name in shown),
                *(spread_text(line.class_dice[name]) for name in classes),
                *[line.seed_deviation] * seeded,
                difference_text(line.difference),
            ]
            for line in self.lines
        ]
        notes = [f"Mean ± standard deviation over {len(first.result.seeds[0])} fold(s), each patient counting once."]
        if seeded:
            counts = " or ".join(map(str, sorted({len(line.result.seeds) for line in self.lines})))
            notes.append(f"Each fold's figure is the mean over {counts} seeds.")
        if len(self.lines) > 1:
            every = all(len(line.result.seeds) > 1 for line in self.lines)
            covered = "patients and seeds" if every else "patients, but not the luck of a single training run"
            notes.append(f"Differences are from {markdown_text(first.result.name)}, paired by patient.")
            notes.append(f"Their intervals cover the choice of {covered}.")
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
        header += [f"{name}_{part}" for name in names for part in ("mean", "sd")] + ["seeds", "dice_sd_over_seeds"]
        rows = []
        for line in self.lines:
            result, spreads = line.result, [*line.measures.values(), *line.class_dice.values()]
            row = [
                result.name,
                result.parameters,
                result.seconds_per_case,
                len(result.seeds[0]),
                unmatched(_rows(result)),
            ]
            row += [*astuple(line.difference), *(value for each in spreads for value in astuple(each))]
            rows.append([*row, len(result.seeds), line.seed_deviation])
        return csv_text(header, rows)

    def write(self, folder: str | Path) -> None:
        """Writes comparison.md and comparison.csv."""
        write_text(Path(folder) / "comparison.md", self.markdown())
        write_text(Path(folder) / "comparison.csv", self.csv())


def compare(results: Sequence[NetworkResult]) -> Comparison:
    """Every run must have been scored on the same cases, fold for fold. Only the classes that all scored count."""
    if not results or not all(map(_rows, results)):
        raise DatasetError("There are no scores to compare. Finish at least one fold.")
    for result in results:
        if any(_cases(folds) != _cases(results[0].seeds[0]) for folds in result.seeds):
            raise DatasetError(
                f"{result.name} and {results[0].name} were scored on other cases. Run the same folds for every "
                "network and seed."
            )
    shared = set.intersection(*({_cell(row) for row in run} for result in results for run in _runs(result)))
    results = [_limited(result, shared) for result in results]
    classes = list(dict.fromkeys(row.class_name for row in _rows(results[0])))
    return Comparison(tuple(_line(result, results[0], classes) for result in results))


def _line(result: NetworkResult, first: NetworkResult, classes: list[str]) -> Line:
    by_class = [[grouped(fold, attrgetter("class_name")) for fold in folds] for folds in result.seeds]
    class_dice = {
        name: _spread([[fold.get(name, []) for fold in folds] for folds in by_class], "dice") for name in classes
    }
    return Line(
        result,
        {measure: _spread(result.seeds, measure) for measure in MEASURES},
        class_dice,
        Difference() if result is first else dice_difference(_runs(result), _runs(first)),
        _deviation(_spread([folds], "dice").mean for folds in result.seeds),
    )


def _runs(result: NetworkResult) -> list[list[Score]]:
    return [[row for fold in folds for row in fold] for folds in result.seeds]


def _rows(result: NetworkResult) -> list[Score]:
    return [row for run in _runs(result) for row in run]


def _cases(folds: Folds) -> list[set[tuple[str, str]]]:
    return [{(row.patient, row.case) for row in fold} for fold in folds]


_cell = attrgetter("case", "class_name")


def _limited(result: NetworkResult, cells: set[tuple[str, str]]) -> NetworkResult:
    seeds = [[[row for row in fold if _cell(row) in cells] for fold in folds] for folds in result.seeds]
    return replace(result, seeds=seeds)


def _spread(seeds: Sequence[Folds], measure: str) -> Spread:
    means = [
        finite_mean(finite_mean(patient_means(rows, measure).values()) for rows in fold)
        for fold in zip(*seeds, strict=True)
    ]
    return Spread(finite_mean(means), _deviation(means))


def _deviation(values: Iterable[float]) -> float:
    finite = [value for value in values if math.isfinite(value)]
    return stdev(finite) if len(finite) > 1 else math.nan


def spread_text(spread: Spread) -> str | None:
    if math.isnan(spread.mean):
        return None
    return f"{spread.mean:.3f}" + ("" if math.isnan(spread.deviation) else f" ± {spread.deviation:.3f}")


def difference_text(difference: Difference) -> str | None:
    if math.isnan(difference.mean):
        return None
    interval = "" if math.isnan(difference.low) else f" ({difference.low:+.3f} to {difference.high:+.3f})"
    return f"{difference.mean:+.3f}{interval}"
