"""Bringing a set's classes into another numbering, by name."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from medunet_monai.class_names import match_classes
from medunet_monai.datasets.records import LabelledScan, LabelledSet


def with_classes(dataset: LabelledSet, class_names: Sequence[str]) -> LabelledSet:
    """The set, numbered as `class_names`. Its other classes become background, and those that it lacks are unknown."""
    places = match_classes(dataset.class_names, class_names)
    cases = tuple(
        replace(case, read=partial(_renumbered, case.read, places, len(class_names), dataset.holds_none))
        for case in dataset.cases
    )
    return replace(dataset, cases=cases, class_names=tuple(class_names))


def _renumbered(read: Callable[[], LabelledScan], places: list[int | None], count: int, none: bool) -> LabelledScan:
    case = read()
    table = np.array([place or 0 for place in places], np.min_scalar_type(count - 1))
    labelled = {place for index, place in enumerate(places) if index not in case.unknown_classes}
    return replace(
        case,
        labels=case.labels if places == list(range(len(places))) else table[case.labels],
        unknown_classes=frozenset(() if none else (index for index in range(1, count) if index not in labelled)),
    )
