import csv
import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from medunet_monai.errors import DatasetError
from medunet_monai.evaluation.comparison import NetworkResult, compare
from medunet_monai.evaluation.differences import dice_difference
from medunet_monai.evaluation.scoring import Score


def result(name, *seeds, class_name="liver"):
    """Each seed's Dice is (folds, patients, scans)."""

    def rows(fold, values):
        return [
            Score(case=f"{fold} {patient} {scan}", patient=f"{fold} {patient}", class_name=class_name, dice=float(dice))
            for (patient, scan), dice in np.ndenumerate(values)
        ]

    runs = [[rows(fold, values) for fold, values in enumerate(dice)] for dice in seeds]
    return NetworkResult(name=name, seeds=runs, parameters=1234567, seconds_per_case=0.25)


def test_spread_is_over_folds_and_intervals_over_patients(tmp_path):
    first, second = np.random.default_rng(0).uniform(0.6, 0.9, (2, 3, 4, 2))
    compare([result("a", first), result("=b|", second)]).write(tmp_path)
    _, row = csv.DictReader((tmp_path / "comparison.csv").read_text().splitlines())
    interval = stats.ttest_rel(second.mean(axis=2).ravel(), first.mean(axis=2).ravel()).confidence_interval()
    assert (row["network"], row["paired_patients"]) == ("'=b|", "12")
    assert [float(row[name]) for name in ("dice_mean", "dice_sd", "dice_difference_low", "dice_difference_high")] == (
        pytest.approx([second.mean(), second.mean(axis=(1, 2)).std(ddof=1), *interval])
    )
    markdown = (tmp_path / "comparison.md").read_text(encoding="utf-8")
    assert all(part in markdown for part in (r"=b\|", "1,234,567", f"({interval.low:+.3f} to {interval.high:+.3f})"))


def test_inventing_an_absent_class_costs_in_the_difference():
    comparison = compare([result("a", [[[math.nan], [0.8]]]), result("b", [[[0], [0.8]]])])
    assert comparison.lines[1].difference.mean == -0.5


def test_one_patient_gives_no_interval():
    assert "| +0.100 " in compare([result("a", [[[0.7]]]), result("b", [[[0.8]]])]).markdown()


def test_other_folds_are_refused():
    with pytest.raises(DatasetError, match="other cases"):
        compare([result("a", np.ones((2, 2, 1))), result("b", np.ones((2, 3, 1)))])


def test_intervals_cover_the_luck_of_seeds():
    """Two equally good networks, whose seeds differ more than their patients do."""
    random, covered, covered_by_one = np.random.default_rng(0), 0, 0
    for _ in range(200):
        dice = 0.8 + random.normal(0, 0.02, (2, 3, 1, 1, 1)) + random.normal(0, 0.01, (2, 3, 1, 8, 1))
        runs = [[folds[0] for folds in result("", *side).seeds] for side in dice]
        several, one = dice_difference(*runs), dice_difference(runs[0][:1], runs[1][:1])
        covered += several.low <= 0 <= several.high
        covered_by_one += one.low <= 0 <= one.high
    assert 180 <= covered < 200 and covered_by_one < 120


def test_seeds_are_averaged_and_their_spread_shown():
    comparison = compare([result(name, [[[0.7], [0.8]]], [[[0.8], [0.9]]]) for name in "ab"])
    line = comparison.lines[1]
    assert (line.measures["dice"].mean, line.seed_deviation) == pytest.approx((0.8, 0.1 / 2**0.5))
    assert "patients and seeds" in comparison.markdown()


def test_folds_may_label_other_classes():
    liver, spleen = (result("a", [[[dice]]] * 2, class_name=name) for name, dice in (("liver", 0.9), ("spleen", 0.5)))
    partial = replace(liver, seeds=[[liver.seeds[0][0], spleen.seeds[0][1]]])
    (line,) = compare([partial]).lines
    assert {name: spread.mean for name, spread in line.class_dice.items()} == {"liver": 0.9, "spleen": 0.5}
