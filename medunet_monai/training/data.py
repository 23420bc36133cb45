"""A run's labelled sets as one: their classes met by name, and their cases dealt to training, validation and test."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from medunet_monai.class_names import match_classes
from medunet_monai.datasets.classes import with_classes
from medunet_monai.datasets.layouts import open_dataset
from medunet_monai.datasets.records import Case, LabelledSet
from medunet_monai.datasets.split import resolve_fold, split, test_cases
from medunet_monai.errors import DatasetError, OptionError


def open_sets(folders: str | Path | Sequence[str | Path], classes: Sequence[str] | None) -> list[LabelledSet]:
    listed = [folders] if isinstance(folders, str | Path) else list(folders)
    if not listed or "" in listed:
        raise OptionError("dataset_dir must name folders, but is empty.")
    return [
        open_dataset(Path(folder), classes=classes, skip_lacking=len(listed) > 1, allow_unlabelled=True)
        for folder in listed
    ]


def joint_classes(
    sets: Sequence[LabelledSet], first: Sequence[str] = (), fallback: Sequence[str] = ()
) -> tuple[str, ...]:
    """`first`, and then each class of the sets that it lacks, in its first spelling. With neither, `fallback`."""
    names = list(first)
    for dataset in sets:
        if not (dataset.holds_none or dataset.unlabelled):
            names = names or [dataset.class_names[0]]
            places = match_classes(dataset.class_names, names)
            names += [name for name, place in zip(dataset.class_names, places, strict=True) if place is None]
    if not (names := names or list(fallback)):
        raise DatasetError("No set has labels. Add a labelled set, or name a bundle to label these with --label_with.")
    return tuple(names)


def deal(
    dataset: LabelledSet, *, fold: int | str | None, folds: int, alone: bool = True
) -> tuple[list[Case], list[Case], list[Case]]:
    """One set's training, validation and test cases. Only labels that people made are scored against."""
    unscored = dataset.holds_none or dataset.unlabelled or all(case.model_labelled for case in dataset.cases)
    one_patient = len({case.patient for case in dataset.cases}) == 1
    if unscored or (one_patient and not alone):
        return split(dataset, fold="all")[0], [], []
    if fold == "published" and not alone and not dataset.has_published_split:
        fold = None
    training, validation = split(dataset, fold=resolve_fold(dataset, fold), folds=folds)
    return training, [case for case in validation if not case.model_labelled], list(test_cases(dataset))


@dataclass(frozen=True, kw_only=True)
class TrainingData:
    """All cases are numbered by the same classes. Each records which of them it does not label."""

    sets: tuple[LabelledSet, ...]
    training: list[Case]
    validation: list[Case]
    test: list[Case]
    shares: dict[str, float]  # of the windows, by training case's name
    set_numbers: dict[str, int]  # from 1, by any case's name

    @classmethod
    def of(
        cls,
        sets: Sequence[LabelledSet],
        class_names: Sequence[str],
        *,
        fold: int | str | None,
        folds: int,
        hold_out: str | None = None,
        shares: Sequence[float] | None = None,
    ) -> Self:
        """`sets` have been checked. Without `shares`, every training case is drawn equally often."""
        alone = len(sets) == 1
        dealt = []
        for number, dataset in enumerate(sets, start=1):
            parts = deal(with_classes(dataset, class_names), fold=fold, folds=folds, alone=alone)
            dealt.append([[case if alone else _of_set(case, number) for case in part] for part in parts])
        validation, test = ([case for parts in dealt for case in parts[side]] for side in (1, 2))
        held_out = set() if alone else {case.image_digest for case in (*validation, *test)}
        training: list[Case] = []
        case_shares: dict[str, float] = {}
        for place, (cases, _, _) in enumerate(dealt):
            # One scan may lie in two sets, with other classes labelled.
            seen = {case.patient for case in cases if case.image_digest in held_out}
            cases = [case for case in cases if case.patient not in seen and case.sequence != hold_out]
            if not cases:
                raise DatasetError(f"Set {place + 1} has no case left to train on: other sets hold all its scans out.")
            training += cases
            case_shares |= {case.name: shares[place] / len(cases) if shares else 1.0 for case in cases}
        numbers = {case.name: number for number, parts in enumerate(dealt, 1) for part in parts for case in part}
        return cls(
            sets=tuple(sets),
            training=training,
            validation=validation,
            test=test,
            shares=case_shares,
            set_numbers=numbers,
        )

    def set_of(self, case: Case) -> LabelledSet:
        return self.sets[self.set_numbers[case.name] - 1]

    def describe(self) -> str:
        lines, total = [], sum(self.shares.values())
        for number, dataset in enumerate(self.sets, start=1):
            training, validation, test = (
                [case for case in part if self.set_numbers[case.name] == number]
                for part in (self.training, self.validation, self.test)
            )
            line = f"{dataset.title}: {len(training)} cases to train on, {len(validation)} to validate on"
            line += f", {len(test)} to test on at the end" if test else ""
            if len(self.sets) > 1:
                line = f"Set {number}, {line}; {sum(self.shares[c.name] for c in training) / total:.0%} of the windows"
            lines.append(line + ".")
        return "\n".join(lines)


def _of_set(case: Case, number: int) -> Case:
    return replace(case, name=f"set {number}/{case.name}", patient=f"set {number}/{case.patient}")
