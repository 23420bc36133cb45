import csv
import math

import numpy as np
import pytest
from scipy import stats

from medunet_monai.errors import DatasetError
from medunet_monai.evaluation.comparison import NetworkResult, compare
from medunet_monai.evaluation.scoring import Score


def result(name, dice):
    """`dice` is (folds, patients, scans)."""
    folds = [
        [
            Score(case=f"{fold} {patient} {scan}", patient=f"{fold} {patient}", class_name="liver", dice=float(value))
            for (patient, scan), value in np.ndenumerate(values)
        ]
        for fold, values in enumerate(dice)
    ]
    return NetworkResult(name=name, folds=folds, parameters=1234567, seconds_per_case=0.25)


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
