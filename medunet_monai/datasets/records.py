"""What every layout's reader yields."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from medunet_monai.datasets.coding import Coding
from medunet_monai.io.labels.values import are_unnamed
from medunet_monai.scan import Scan

ABDOMINAL_CLASSES = ("background", "liver", "right kidney", "left kidney", "spleen")


@dataclass(frozen=True, kw_only=True, eq=False)
class LabelledScan:
    scan: Scan
    labels: np.ndarray  # class indices, (I, J, K) on the scan's grid
    field_of_view: np.ndarray | None = None  # where to score, if not everywhere
    known: np.ndarray | None = None  # where the labels count, if not everywhere: (I, J, K) of bool
    unknown_classes: frozenset[int] = frozenset()  # not labelled here, so any background voxel may be one of these
    notes: tuple[str, ...] = ()  # what was unusual about the labels

    @property
    def scored(self) -> np.ndarray | None:
        """Where a prediction can be judged, if not everywhere."""
        if self.known is None or self.field_of_view is None:
            return self.field_of_view if self.known is None else self.known
        return self.known & self.field_of_view


@dataclass(frozen=True, kw_only=True)
class Case:
    name: str  # unique in its set; may identify a patient, so it never enters a shared file
    patient: str  # cases of one patient stay on one side of a split
    read: Callable[[], LabelledScan]
    sequence: str = ""  # set by the reader, never from a user's file name: scores are shared under it
    held_out: bool = False  # on the validation side of the set's published split
    test: bool = False  # scored once, at the end: never trained or validated on
    images: tuple[Path, ...] = ()  # a file for each channel, or a DICOM series' folder
    label: Path | None = None  # the label file, the first of several, or a folder of slices
    page: int | None = None  # which slice of those files, where a stack is cut into cases
    model_labelled: bool = False
    digest: str = ""  # of its voxels and labels; set by `check_dataset`
    image_digest: str = ""  # of its voxels alone, which tells a scan that two sets share
    # For labels that name their classes. `open_dataset` folds both into `read`, and clears them.
    labelled: frozenset[int] | None = None  # the classes that its files list
    read_only: Callable[[Collection[int]], LabelledScan] | None = None  # reads as if the files had no other class


@dataclass(frozen=True)
class Fold:
    """Case names, as a set's own files deal them."""

    training: frozenset[str]
    validation: frozenset[str]


@dataclass(frozen=True, kw_only=True)
class LabelledSet:
    title: str  # shared in the model card: a public set's name, or a generic phrase; never a folder's name
    cases: tuple[Case, ...]
    class_names: tuple[str, ...]  # background first
    modality: str | None = None
    licence: str | None = None  # the Hub's identifier for the data's terms, such as cc-by-nc-sa-4.0
    credit: str | None = None
    limits: str | None = None  # what a model card should say about the data
    contiguous: bool = False  # the cases are neighbouring slices, in order, so folds must be blocks
    coding: Coding | None = None  # how its label files store the classes
    class_of: tuple[int, ...] = ()  # where classes were selected or merged: what each of the coding's became
    folds: tuple[Fold, ...] = ()  # its own, if it has any
    label_values: tuple[int, ...] = ()  # each class's number in the label files, where that is not its index
    unmarked: frozenset[int] = frozenset()  # classes of which no case has a voxel; set by `check_dataset`
    holds_none: bool = False  # its scans are declared to show no class, whatever the classes are
    unlabelled: bool = False  # it has only images, which a bundle must label before they can train

    @property
    def unnamed(self) -> bool:
        """Whether its classes are only numbered, as `class 1` or `foreground`, so that their names match nothing."""
        return are_unnamed(self.class_names)

    @property
    def has_published_split(self) -> bool:
        return {case.held_out for case in self.cases if not case.test} == {True, False}
