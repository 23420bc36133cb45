"""Reading a prediction as the reference's classes, on the reference's grid."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from pathlib import Path

import numpy as np

from medunet_monai.datasets.coding import SMALL_VALUES, Coding
from medunet_monai.datasets.files import natural_order
from medunet_monai.datasets.records import LabelledSet
from medunet_monai.errors import DatasetError, MedunetError
from medunet_monai.evaluation.class_matching import Renaming, as_chosen, places_by_name, stored_coding
from medunet_monai.evaluation.matching import is_sliced, label_files
from medunet_monai.evaluation.references import LOOSE_LABELS, read_slices
from medunet_monai.io.labels.grid import on_grid
from medunet_monai.io.labels.pieces import renumbered
from medunet_monai.io.labels.read import read_labels, segment_names
from medunet_monai.io.labels.results import result_of
from medunet_monai.io.labels.values import COLOUR, are_unnamed, distinct, mask_values, numbered
from medunet_monai.io.masks import read_mask
from medunet_monai.scan import Format, Scan

_MOST_NAMED = 12


@dataclass(frozen=True)
class Prediction:
    labels: np.ndarray  # the reference's class indices
    unpredicted: frozenset[int] = frozenset()  # classes that its maker does not know, and that are not scored
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Match:
    places: Sequence[int]  # of each predicted class in the reference
    unpredicted: frozenset[int] = frozenset()
    notes: tuple[str, ...] = ()

    def applied(self, labels: np.ndarray) -> Prediction:
        return Prediction(renumbered(labels, self.places), self.unpredicted, self.notes)


class PredictionReader:
    """Classes are matched by name where both sides have names, and otherwise by number, with a note that says so."""

    def __init__(self, reference: LabelledSet, renaming: Renaming, paths: Iterable[Path]) -> None:
        self.reference, self.renaming = reference, renaming
        self._label_map = lru_cache(maxsize=1)(self._read_label_map)  # a stack is read once for all its pages
        self._segments = cache(self._segment_names)
        # Some tools leave out a segment that is empty. That is a miss, if any other file has it.
        self._all_segments = list(dict.fromkeys(name for path in paths for name in self._segments(path) or ()))

    def read(self, path: Path, target: Scan, page: int | None = None) -> Prediction:
        """`page` picks one page of a stack whose slices are scored one by one."""
        if self._segments(path) is not None:
            return self._read_segments(path, target)
        prediction, mask = self._label_map(path)
        labels = prediction.labels
        if path.is_dir() and target.source and target.source.format is Format.DICOM:
            return replace(prediction, labels=_on_series(labels, target.source.files, target, path))
        if page is not None and labels.shape[2] != (pages := len(self.reference.cases)):
            raise DatasetError(f"{path}: has {labels.shape[2]} pages, not {pages}. Predict the whole stack.")
        labels = labels if page is None else labels[..., page : page + 1]
        return replace(prediction, labels=on_grid(labels, mask, target, path))

    def _segment_names(self, path: Path) -> list[str] | None:
        """None for a label map, or for its slices."""
        if is_sliced(path) or ((result := result_of(path)) and path.name == result.outputs.get("labels")):
            return None
        try:
            return segment_names(path, self.renaming.by_value)
        except MedunetError:  # reading it will say why
            return []

    def _read_segments(self, path: Path, target: Scan) -> Prediction:
        names = ["background", *self._all_segments]
        segment_names(path)  # an unreadable file is named before any class is missed
        one_each = self.reference.unnamed and len(names) == len(self.reference.class_names) == 2
        match = _Match([0, 1]) if one_each else self._by_name(names)
        place_of = dict(zip(names, match.places, strict=True))
        found = read_labels(path, target, names=self.renaming.by_value, wanted=lambda name: bool(place_of.get(name)))
        if found.outside:
            raise DatasetError(
                f"{path}: reaches past the reference's grid. Give the set, with its scans, as reference."
            )
        return replace(match, places=[place_of[name] for name in found.class_names]).applied(found.labels)

    def _read_label_map(self, path: Path) -> tuple[Prediction, Scan]:
        mask = read_slices(label_files(path)) if path.is_dir() else read_mask(path)
        result = result_of(path)
        names: Mapping[int, str] = result.names if result else self.renaming.declared
        if self.renaming.by_value:
            present = [value for value in distinct(mask_values(mask, path)) if 0 < value < COLOUR]
            names = {value: numbered(value) for value in present} | {**names, **self.renaming.by_value}
        if not names:
            return self._by_number(self._as_the_reference_stores(mask, path), path), mask
        coding = Coding(("background", *names.values()), {value: index for index, value in enumerate([0, *names])})
        labels, class_names = coding.decode(mask, path), self.renaming.applied(coding.class_names)
        both_named = not (are_unnamed(class_names) or self.reference.unnamed)
        if both_named or set(self.reference.class_names[1:]) <= set(class_names):
            prediction = self._by_name(coding.class_names).applied(labels)
        else:
            stored = stored_coding(self.reference).index_of
            same_values = any(value >= SMALL_VALUES and value in stored for value in names)
            places = (
                [stored.get(value, 0) for value in coding.index_of] if same_values else list(range(len(class_names)))
            )
            prediction = self._by_number(renumbered(labels, places), path, class_names)
        if result and result.origin == "corrected":
            prediction = replace(prediction, notes=(*prediction.notes, "Some predictions were corrected afterwards."))
        return prediction, mask

    def _as_the_reference_stores(self, mask: Scan, path: Path) -> np.ndarray:
        """The file holds indices, or the same values as the reference's masks."""
        coding = stored_coding(self.reference)
        values = mask_values(mask, path)
        present = distinct(values)
        if set(present) <= set(coding.index_of) or present[-1] >= max(SMALL_VALUES, len(coding.class_names)):
            return (replace(coding, any_foreground=True) if present[-1] >= SMALL_VALUES else coding).decode(mask, path)
        return values

    def _by_number(self, labels: np.ndarray, path: Path, names: Sequence[str] = ()) -> Prediction:
        stored, last = stored_coding(self.reference).class_names, int(labels.max())
        if last >= len(stored) and self.reference.title != LOOSE_LABELS:
            raise DatasetError(
                f"{path}: holds class {last}, but the reference's classes end at {len(stored) - 1}. Name the classes "
                "with --prediction_classes or --classes, as in liver=1."
            )
        places = [as_chosen(self.reference, index) for index in range(last + 1)]
        if self.reference.class_names != stored:
            places[len(stored) :] = [0] * (last + 1 - len(stored))
        notes = []
        for named, other in ((stored, "The predictions name"), (names, "The reference names")):
            if len(named) > 2 and not are_unnamed(named):
                listing = _listing([f"{index} {name}" for index, name in enumerate(named) if index])
                notes.append(f"{other} no classes, so those are matched by number: {listing}.")
        return _Match(places, notes=tuple(notes)).applied(labels)

    def _by_name(self, own_names: Sequence[str]) -> _Match:
        names, wanted = self.renaming.applied(own_names), self.reference.class_names
        places = places_by_name(names, self.reference)
        if not any(places):
            raise DatasetError(
                f"The predictions' classes ({_listing(names[1:])}) are none of the reference's "
                f"({_listing(wanted[1:])}). Pair them with --prediction_classes or --classes, as in NEW=OLD."
            )
        unpredicted = [index for index in range(len(wanted)) if index not in places]
        only = {
            "reference": [wanted[index] for index in unpredicted if not are_unnamed(["", wanted[index]])],
            "predictions": [
                n for n, place in zip(names, places, strict=True) if place is None and not are_unnamed(["", n])
            ],
        }
        notes = tuple(f"Only in the {side}, and not scored: {_listing(own)}." for side, own in only.items() if own)
        return _Match([place or 0 for place in places], frozenset(unpredicted), notes)


def _listing(names: Sequence[str]) -> str:
    return ", ".join(names[:_MOST_NAMED]) + (f" and {len(names) - _MOST_NAMED} more" if names[_MOST_NAMED:] else "")


def _on_series(pictures: np.ndarray, slices: tuple[Path, ...], target: Scan, path: Path) -> np.ndarray:
    """CHAOS numbers result pictures in the order of the slices' names, which need not be that of their positions."""
    labels = pictures.swapaxes(0, 1)
    if labels.shape != target.voxels.shape[1:]:
        raise DatasetError(f"{path}: its pictures differ from the series in size or number. Give one for each slice.")
    number = {file: index for index, file in enumerate(sorted(slices, key=natural_order))}
    return labels[..., [number[file] for file in slices]]
