from dataclasses import replace

import pytest

from medunet_monai.datasets.records import Case, LabelledSet
from medunet_monai.datasets.split import fold_count, split
from medunet_monai.errors import OptionError


def labelled(patients, held_out=(), **fields):
    cases = tuple(
        Case(name=f"{patient}{scan}", patient=str(patient), read=None, held_out=patient in held_out)
        for patient in range(patients)
        for scan in "ab"
    )
    return LabelledSet(title="", cases=cases, class_names=("background", "organ"), **fields)


def patients(cases):
    return {int(case.patient) for case in cases}


@pytest.mark.parametrize("count", range(2, 18))
def test_folds_are_even_and_validate_each_patient_once(count):
    dataset = labelled(count)
    backwards = replace(dataset, cases=dataset.cases[::-1])
    held_out = []
    for fold in range(fold_count(dataset)):
        training, validation = split(dataset, fold=fold)
        assert patients(training) == set(range(count)) - patients(validation)
        assert patients(split(backwards, fold=fold)[1]) == patients(validation)
        held_out.append(patients(validation))
    assert sorted(patient for fold in held_out for patient in fold) == list(range(count))
    assert len(held_out) == min(count, 5)
    assert max(map(len, held_out)) - min(map(len, held_out)) <= 1


def test_folds_do_not_drift_between_releases():
    assert patients(split(labelled(10), fold=0)[1]) == {8, 9}


def test_a_stack_is_cut_into_blocks():
    assert patients(split(labelled(30, contiguous=True), fold="1")[1]) == set(range(6, 12))


def test_all_and_published():
    assert split(labelled(1), fold="all") == (list(labelled(1).cases), [])
    assert patients(split(labelled(6, held_out=(4, 5)))[1]) == {4, 5}
    assert split(labelled(6)) == split(labelled(6), fold=0)


@pytest.mark.parametrize(
    ("count", "options", "message"),
    [
        (1, {}, "fold all"),
        (3, {"fold": 3}, "from 0 to 2"),
        (9, {"fold": "published"}, "no published split"),
        (9, {"fold": -1}, "not -1"),
        (9, {"fold": True}, "not True"),
        (9, {"folds": 1}, "folds must"),
    ],
)
def test_bad_options(count, options, message):
    with pytest.raises(OptionError, match=message):
        split(labelled(count), **options)
