"""Bringing a set's classes into another numbering, by name."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from medunet_monai.class_names import match_classes
from medunet_monai.datasets.records import LabelledScan, LabelledSet
from medunet_monai.io.labels.pieces import renumbered


def with_classes(dataset: LabelledSet, class_names: Sequence[str]) -> LabelledSet:
    """The set, numbered as `class_names`. Its other classes become background, and those that it lacks are unknown."""
    places = match_classes(dataset.class_names, class_names)
    cases = tuple(
        replace(case, read=partial(_renumbered, case.read, places, len(class_names), dataset.holds_none))
        for case in dataset.cases
    )
    values = dict(zip(places, dataset.label_values, strict=False))
    whole = all(index in values for index in range(len(class_names)))
    return replace(
        dataset,
        cases=cases,
        class_names=tuple(class_names),
        class_of=tuple(places[index] or 0 for index in dataset.class_of or range(len(places))),
        unmarked=frozenset(filter(None, (places[index] for index in dataset.unmarked))),
        label_values=tuple(values[index] for index in range(len(class_names))) if whole else (),
    )


def without_unmarked(dataset: LabelledSet) -> LabelledSet:
    """A checked set without the classes that it declares but never marks, which it would teach a bundle to forget."""
    kept = [name for index, name in enumerate(dataset.class_names) if index not in dataset.unmarked]
    return with_classes(dataset, kept) if dataset.unmarked else dataset


def _renumbered(read: Callable[[], LabelledScan], places: list[int | None], count: int, none: bool) -> LabelledScan:
    case = read()
    labelled = {place for index, place in enumerate(places) if index not in case.unknown_classes}
    return replace(
        case,
        labels=renumbered(case.labels, [place or 0 for place in places]),
        unknown_classes=frozenset(() if none else (index for index in range(1, count) if index not in labelled)),
    )
