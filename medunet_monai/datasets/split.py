"""Training and validation cases, kept apart by patient."""

import hashlib
import unicodedata

from medunet_monai.datasets.records import Case, LabelledSet
from medunet_monai.errors import OptionError


def split(dataset: LabelledSet, *, fold: int | str | None = None, folds: int = 5) -> tuple[list[Case], list[Case]]:
    """Training and validation cases for a fold: a number from 0, "all" or "published".

    None means fold 0, unless the set has a published validation side and no folds of its own.
    """
    fold = resolve_fold(dataset, fold)
    cases = _development_cases(dataset)
    if fold == "all":
        return cases, []
    if isinstance(fold, int) and fold >= (count := fold_count(dataset, folds)):
        raise OptionError(f"fold must be from 0 to {count - 1}, since the set has {count} fold(s), not {fold}.")
    if isinstance(fold, int) and dataset.folds:
        own = dataset.folds[fold]
        return [case for case in cases if case.name in own.training], [c for c in cases if c.name in own.validation]
    if fold == "published":
        held_out = {case.patient for case in cases if case.held_out}
    else:
        held_out = _patients_in_fold(dataset, int(fold), fold_count(dataset, folds))
    return (
        [case for case in cases if case.patient not in held_out],
        [case for case in cases if case.patient in held_out],
    )


def test_cases(dataset: LabelledSet) -> list[Case]:
    """The cases to score once, at the end. No fold holds them, or any other case of their patients."""
    return [case for case in dataset.cases if case.test]


def _development_cases(dataset: LabelledSet) -> list[Case]:
    tested = {case.patient for case in test_cases(dataset)}
    return [case for case in dataset.cases if case.patient not in tested]


def resolve_fold(dataset: LabelledSet, fold: int | str | None) -> int | str:
    """What a fold option means for this set: a number, "all" or "published"."""
    if fold is None:
        return "published" if dataset.has_published_split and not dataset.folds else 0
    if fold == "published" and not (dataset.has_published_split or test_cases(dataset)):
        raise OptionError("This set has no published split with labels on both sides. Give fold as a number or all.")
    if fold in ("all", "published"):
        return fold
    if not str(fold).isdecimal():
        raise OptionError(f"fold must be a number from 0, all or published, not {fold!r}.")
    return int(fold)


def fold_count(dataset: LabelledSet, folds: int = 5) -> int:
    """The number of folds that this set gives: its own, or as asked, or one for each patient if there are fewer."""
    if dataset.folds:
        return len(dataset.folds)
    if type(folds) is not int or folds < 2:
        raise OptionError(f"folds must be a whole number from 2, not {folds!r}.")
    patients = len({case.patient for case in _development_cases(dataset)})
    if patients < 2:
        raise OptionError("The set has only one patient, so none can be held out. Use fold all, or add patients.")
    return min(folds, patients)


def _patients_in_fold(dataset: LabelledSet, fold: int, folds: int) -> set[str]:
    patients = list(dict.fromkeys(case.patient for case in _development_cases(dataset)))
    if not dataset.contiguous:
        patients.sort(key=_lottery_number)
    return {patient for place, patient in enumerate(patients) if place * folds // len(patients) == fold}


def _lottery_number(patient: str) -> bytes:
    """Mixes sites and dates across the folds. Normalised, since macOS spells accented file names its own way."""
    return hashlib.sha256(unicodedata.normalize("NFC", patient).encode(errors="backslashreplace")).digest()
