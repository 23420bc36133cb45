"""What predictions are scored against: a labelled set, a part of one, or label files on their own."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from medunet_monai.datasets.chaos import CT_CODING, MR_CODING
from medunet_monai.datasets.coding import Coding
from medunet_monai.datasets.files import LABEL_FOLDERS, stem_of
from medunet_monai.datasets.layouts import find_dataset, recognise
from medunet_monai.datasets.records import Case, LabelledScan, LabelledSet
from medunet_monai.datasets.survey import numbered_classes, survey_masks
from medunet_monai.errors import DatasetError
from medunet_monai.evaluation.matching import label_files
from medunet_monai.io.labels.values import is_picture
from medunet_monai.io.masks import read_mask
from medunet_monai.scan import Scan

LOOSE_LABELS = "label files"  # the title of a reference that declares no classes
_CHAOS_VALUES = {0, 63, 126, 189, 252}
_CHAOS_SLICE = re.compile(r"liver_GT_\d+|IMG-\d+-\d+")
_LABELS_OF_A_SET = re.compile("|".join([*LABEL_FOLDERS, "ground", "1st_manual", ".*_groundtruth"]), re.IGNORECASE)


def open_reference(path: Path, *, modality: str | None = None) -> LabelledSet:
    if (path.is_dir() or path.suffix == ".json") and (dataset := find_dataset(path, modality=modality)):
        return dataset
    files = label_files(path) if path.is_dir() else [path]
    if not files:
        raise DatasetError(f"{path}: holds no labelled set and no label files. Check the path.")
    return _part_of_a_set(path, files) or _loose_labels(path, files)


def read_slices(paths: list[Path]) -> Scan:
    """Pictures as one volume, in the given order."""
    masks = [read_mask(path) for path in paths]
    for path, mask in zip(paths, masks, strict=True):
        if not is_picture(mask) or mask.voxels.shape != masks[0].voxels.shape:
            raise DatasetError(
                f"{path}: is no picture of the first slice's size. Keep one volume's slices in a folder."
            )
    return replace(masks[0], voxels=np.concatenate([mask.voxels for mask in masks], axis=3), spatial_dims=3)


def _part_of_a_set(path: Path, files: list[Path]) -> LabelledSet | None:
    """A set's own labels folder keeps the set's class names, geometry and fields of view."""
    labels = path if path.is_dir() else path.parent
    if not _LABELS_OF_A_SET.fullmatch(labels.name):
        return None
    for folder in labels.parents[:2]:
        with suppress(DatasetError):  # whatever is wrong out there, the labels can still be used on their own
            if dataset := recognise(folder):
                cases = tuple(case for case in dataset.cases if case.label and case.label.is_relative_to(path))
                used = {case.label for case in cases}
                if path in used or used.issuperset(files):
                    return replace(dataset, cases=cases)
    return None


def _loose_labels(path: Path, files: list[Path]) -> LabelledSet:
    coding = survey_masks(files)
    if len(coding.index_of) > 2 and set(coding.index_of) <= _CHAOS_VALUES:
        coding = MR_CODING
    elif not coding.any_foreground and all(value == index for value, index in coding.index_of.items()):
        coding = Coding.indices(numbered_classes(len(coding.class_names)))
    if path.is_dir() and all(file.parent == path and _CHAOS_SLICE.fullmatch(file.stem) for file in files):
        coding = CT_CODING if files[0].name.startswith("liver") else MR_CODING
        cases = [Case(name=path.name, patient=path.name, label=path, read=partial(_read, files, coding))]
    else:
        places = [file.relative_to(path if path.is_dir() else path.parent) for file in files]
        stems = Counter(place.with_name(stem_of(place)) for place in places)
        names = [stem if stems[stem := place.with_name(stem_of(place))] == 1 else place for place in places]
        cases = [
            Case(name=name.as_posix(), patient=name.parts[0], label=file, read=partial(_read, [file], coding))
            for name, file in zip(names, files, strict=True)
        ]
    return LabelledSet(title=LOOSE_LABELS, cases=tuple(cases), class_names=coding.class_names, coding=coding)


def _read(files: list[Path], coding: Coding) -> LabelledScan:
    mask = read_slices(files) if len(files) > 1 else read_mask(files[0])
    return LabelledScan(scan=mask, labels=coding.decode(mask, files[0].parent if len(files) > 1 else files[0]))
