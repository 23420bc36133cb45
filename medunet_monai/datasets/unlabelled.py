"""Scans without label files: those declared to hold none of the classes, and those that a bundle is to label."""

from dataclasses import replace
from functools import partial

import numpy as np

from medunet_monai.datasets.entries import TEST, VALIDATION, entry_at
from medunet_monai.datasets.files import IMAGE_FOLDERS, LABEL_FOLDERS, image_files, subfolders
from medunet_monai.datasets.manifest import Manifest
from medunet_monai.datasets.pairs import refuse
from medunet_monai.datasets.records import Case, LabelledScan, LabelledSet
from medunet_monai.datasets.results import Results
from medunet_monai.errors import DatasetError
from medunet_monai.io.discovery import find_sources
from medunet_monai.io.read import read_scan
from medunet_monai.scan import Source


def open_holding_none(manifest: Manifest) -> LabelledSet | None:
    if not manifest.holds_none:
        return None
    dataset = _scans(manifest, "scans that hold none of the classes")
    return dataset and replace(dataset, holds_none=True)


def open_unlabelled(manifest: Manifest) -> LabelledSet | None:
    dataset = _scans(manifest, "unlabelled scans")
    return dataset and replace(dataset, unlabelled=True)


def _scans(manifest: Manifest, title: str) -> LabelledSet | None:
    if labels := [folder for folder in subfolders(manifest.folder, LABEL_FOLDERS) if image_files(folder)]:
        raise DatasetError(
            f'{labels[0]}: holds labels, in a set of {title}. Put their images in images/, without "holds_none".'
        )
    images = manifest.resolved(manifest.scans) if manifest.scans else None
    images = images or next(iter(subfolders(manifest.folder, IMAGE_FOLDERS)), manifest.folder)
    found = find_sources(images, exclude=Results(images).owns)
    cases = [_case(source) for source in found.sources]
    cases += [Case(name=problem, patient=problem, read=partial(refuse, problem)) for _, problem in found.refused]
    return LabelledSet(title=title, cases=tuple(cases), class_names=("background",)) if cases else None


def _case(source: Source) -> Case:
    entry = entry_at(source.name, source)
    return Case(
        name=entry.name,
        patient=entry.patient,
        held_out=entry.part == VALIDATION,
        test=entry.part == TEST,
        images=(source.path,),
        read=partial(_read, source),
    )


def _read(source: Source) -> LabelledScan:
    scan = read_scan(source)
    return LabelledScan(scan=scan, labels=np.zeros(scan.voxels.shape[1:], np.uint8, order="F"))
