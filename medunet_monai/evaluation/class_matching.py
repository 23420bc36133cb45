"""Which of a prediction's classes is which of the reference's."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from medunet_monai.class_names import class_key, match_classes
from medunet_monai.datasets.coding import Coding
from medunet_monai.datasets.records import LabelledSet
from medunet_monai.datasets.selection import Choice, Selection, sides_of
from medunet_monai.errors import OptionError


@dataclass(frozen=True)
class Renaming:
    """What the user says the predictions' classes are."""

    by_value: Mapping[int, str]
    by_name: Mapping[str, str]  # from class keys
    declared: Mapping[int, str] = field(default_factory=dict)  # by a dataset.json, for label maps without a record

    @classmethod
    def parse(cls, choice: Choice | None) -> "Renaming":
        """Names in the order of the values from 1, or items such as `liver=5`, `kidney=2+3` and `spleen=Milz`."""
        try:
            items = Selection.of_all(()).items(choice or ())
        except ValueError as error:
            raise OptionError(f"prediction_classes: {error}") from error
        items = items[1:] if items and items[0][0].casefold() == "background" else items
        pairs = [(part, name) for place, (name, parts) in enumerate(items, 1) for part in parts or [str(place)]]
        if len(dict(pairs)) < len(pairs):
            raise OptionError("prediction_classes: gives one class two names. Write each as NAME=NUMBER.")
        return cls(
            {int(part): name for part, name in pairs if part.isdecimal() and int(part)},
            {class_key(part): name for part, name in pairs if not part.isdecimal()},
        )

    def applied(self, names: Iterable[str]) -> list[str]:
        return [self.by_name.get(class_key(name), name) for name in names]


def stored_coding(reference: LabelledSet) -> Coding:
    return reference.coding or Coding.indices(reference.class_names)


def as_chosen(reference: LabelledSet, stored: int) -> int:
    """The class that a stored one became. Numbers past the last stay, as classes that only a prediction has."""
    return reference.class_of[stored] if stored < len(reference.class_of) else stored


def places_by_name(names: Sequence[str], reference: LabelledSet) -> list[int | None]:
    """For each name, background first, its class in the reference: 0 where that was not chosen, None where unknown.

    A name may be a class's new one or its stored one. Both sides of an organ count for a class that has no side.
    """
    stored = _including_sides(names, stored_coding(reference).class_names)
    return [
        as_chosen(reference, other) if place is None and other is not None else place
        for place, other in zip(_including_sides(names, reference.class_names), stored, strict=True)
    ]


def _including_sides(names: Sequence[str], others: Sequence[str]) -> list[int | None]:
    places = match_classes(names, others)
    for index, other in enumerate(others):
        if index not in places:
            for side in sides_of(other, names):
                places[side] = index if places[side] is None else places[side]
    return places
