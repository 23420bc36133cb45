"""What predictions are scored against: a labelled set, a part of one, or label files on their own."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from medunet_monai.datasets.chaos import CT_CODING, MR_CODING
from medunet_monai.datasets.coding import Coding
from medunet_monai.datasets.declarations import as_declared
from medunet_monai.datasets.declared import coding_of
from medunet_monai.datasets.entries import Entry, assemble
from medunet_monai.datasets.files import LABEL_FOLDERS, stem_of
from medunet_monai.datasets.layouts import find_dataset, recognise
from medunet_monai.datasets.manifest import Manifest
from medunet_monai.datasets.pairs import refuse
from medunet_monai.datasets.records import Case, LabelledScan, LabelledSet
from medunet_monai.datasets.selection import Choice
from medunet_monai.datasets.survey import numbered_classes
from medunet_monai.errors import DatasetError, MedunetError
from medunet_monai.evaluation.matching import is_picture_file, label_files
from medunet_monai.io.labels.read import LabelFile, dicom_label_modality, segment_names
from medunet_monai.io.labels.read import label_files as files_in
from medunet_monai.io.labels.values import is_picture
from medunet_monai.io.masks import read_mask
from medunet_monai.scan import Scan

LOOSE_LABELS = "label files"  # the title of a reference that declares no classes
_CHAOS_VALUES = {0, 63, 126, 189, 252}
_CHAOS_SLICE = re.compile(r"liver_GT_\d+|IMG-\d+-\d+")
_LABELS_OF_A_SET = re.compile("|".join([*LABEL_FOLDERS, "ground", "1st_manual", ".*_groundtruth"]), re.IGNORECASE)


_Match = Callable[[Sequence[Case]], dict[str, list[Path]]]


def open_reference(path: Path, match: _Match, *, modality: str | None, classes: Choice | None) -> LabelledSet:
    """`match` finds the predictions of some cases. They lend their grid to label files that have none."""
    if (path.is_dir() or path.suffix == ".json") and (
        dataset := find_dataset(path, modality=modality, classes=classes)
    ):
        return dataset
    files = label_files(path, with_corrections=True) if path.is_dir() else [path]
    if not files:
        raise DatasetError(f"{path}: holds no labelled set and no label files. Check the path.")
    if dataset := _part_of_a_set(path, files, classes):
        return dataset
    manifest = Manifest.load(path) if path.is_dir() else Manifest()
    return as_declared(_loose_labels(path, files, manifest, match), manifest, classes=classes)


def read_slices(paths: list[Path]) -> Scan:
    """Pictures as one volume, in the given order."""
    masks = [read_mask(path) for path in paths]
    for path, mask in zip(paths, masks, strict=True):
        if not is_picture(mask) or mask.voxels.shape != masks[0].voxels.shape:
            raise DatasetError(
                f"{path}: is no picture of the first slice's size. Keep one volume's slices in a folder."
            )
    return replace(masks[0], voxels=np.concatenate([mask.voxels for mask in masks], axis=3), spatial_dims=3)


def _part_of_a_set(path: Path, files: list[Path], classes: Choice | None) -> LabelledSet | None:
    """A set's own labels folder keeps the set's class names, geometry and fields of view."""
    nearest = (path, path.parent) if path.is_dir() else path.parents[:2]
    if not (labels := next((folder for folder in nearest if _LABELS_OF_A_SET.fullmatch(folder.name)), None)):
        return None
    for folder in labels.parents[:2]:
        with suppress(DatasetError):  # whatever is wrong out there, the labels can still be used on their own
            if dataset := recognise(folder, classes=classes):
                cases = tuple(case for case in dataset.cases if case.label and case.label.is_relative_to(path))
                used = {case.label for case in cases}
                per_organ = cases and not dataset.unnamed and path in (labels, *(one.parent for one in used if one))
                if path in used or used.issuperset(files) or per_organ:
                    return replace(dataset, cases=cases)
    return None


def _loose_labels(path: Path, files: list[Path], manifest: Manifest, match: _Match) -> LabelledSet:
    root = path if path.is_dir() else path.parent
    places = [file.relative_to(root) for file in files]
    stems = Counter(place.with_name(stem_of(place)) for place in places)
    names = [stem if stems[stem := place.with_name(stem_of(place))] == 1 else place for place in places]
    cases = [
        Case(name=name.as_posix(), patient=name.parts[0], label=file, read=partial(refuse, ""))
        for name, file in zip(names, files, strict=True)
    ]
    if any(map(_names_its_classes, files)):
        return _named([(case, [LabelFile(file)]) for case, file in zip(cases, files, strict=True)], manifest, match)
    coding = coding_of(manifest, files)
    if (
        coding.any_foreground
        and path.is_dir()
        and not any(map(is_picture_file, files))
        and not any(match(cases).values())
    ):
        return _named(list(_organ_folders(path, files)), manifest, match)
    if not manifest.labels and len(coding.index_of) > 2 and set(coding.index_of) <= _CHAOS_VALUES:
        coding = MR_CODING
    elif not (manifest.labels or coding.any_foreground) and all(v == index for v, index in coding.index_of.items()):
        coding = Coding.indices(numbered_classes(len(coding.class_names)))
    if path.is_dir() and all(file.parent == path and _CHAOS_SLICE.fullmatch(file.stem) for file in files):
        coding = CT_CODING if files[0].name.startswith("liver") else MR_CODING
        cases = [Case(name=path.name, patient=path.name, label=path, read=partial(_read, files, coding))]
    else:
        cases = [replace(case, read=partial(_read, [file], coding)) for case, file in zip(cases, files, strict=True)]
    return LabelledSet(title=LOOSE_LABELS, cases=tuple(cases), class_names=coding.class_names, coding=coding)


def _names_its_classes(file: Path) -> bool:
    with suppress(MedunetError):
        return segment_names(file) is not None
    return False


def _organ_folders(path: Path, files: list[Path]) -> Iterator[tuple[Case, list[LabelFile]]]:
    """Binary masks that no prediction is named after are taken for each folder's organs."""
    for folder in dict.fromkeys(file.parent for file in files):
        own = folder.parent if folder.name == "segmentations" else folder
        name = own.relative_to(path).as_posix() if path in own.parents else own.name
        yield Case(name=name, patient=name, images=(own,), read=partial(refuse, "")), files_in(folder)


def _named(cases: list[tuple[Case, list[LabelFile]]], manifest: Manifest, match: _Match) -> LabelledSet:
    """A SEG or RTSTRUCT has no grid, and Slicer's may be cropped: they take their prediction's, if it has one."""
    matches = match([case for case, _ in cases])
    entries = []
    for case, labels in cases:
        own = labels[0].path
        grids = [file for file in (own, *matches[case.name]) if _is_whole_grid(file)]
        problem = f"{own}: has no grid of its own. Give the set, with its scans, as reference."
        no_grid = not grids and dicom_label_modality(own) is not None
        entry = Entry(name=case.name, patient=case.patient, images=[*grids, own][:1], labels=labels)
        entries.append(replace(entry, problem=problem) if no_grid else entry)
    dataset = assemble(LOOSE_LABELS, entries, manifest)
    anchored = (replace(new, images=old.images) for new, (old, _) in zip(dataset.cases, cases, strict=True))
    return replace(dataset, cases=tuple(anchored))


def _is_whole_grid(file: Path) -> bool:
    return file.is_file() and not file.name.lower().endswith(".seg.nrrd") and dicom_label_modality(file) is None


def _read(files: list[Path], coding: Coding) -> LabelledScan:
    mask = read_slices(files) if len(files) > 1 else read_mask(files[0])
    labels, known = coding.decode_known(mask, files[0].parent if len(files) > 1 else files[0])
    return LabelledScan(scan=mask, labels=labels, known=known)
