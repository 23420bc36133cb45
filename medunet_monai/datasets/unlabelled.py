"""Scans without label files: those declared to hold none of the classes, and those that a bundle is to label."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from medunet_monai.datasets.coding import Coding
from medunet_monai.datasets.files import IMAGE_FOLDERS, subfolders
from medunet_monai.datasets.manifest import Manifest
from medunet_monai.datasets.pairs import refuse
from medunet_monai.datasets.records import Case, LabelledScan, LabelledSet
from medunet_monai.io.discovery import find_sources
from medunet_monai.io.read import read_scan
from medunet_monai.scan import Source


def open_holding_none(folder: Path) -> LabelledSet | None:
    if Manifest.load(folder).fields.get("holds_none") is not True:
        return None
    dataset = _scans(folder, "scans that hold none of the classes")
    return dataset and replace(dataset, holds_none=True)


def open_unlabelled(folder: Path) -> LabelledSet | None:
    dataset = _scans(folder, "unlabelled scans")
    return dataset and replace(dataset, unlabelled=True)


def _scans(folder: Path, title: str) -> LabelledSet | None:
    found = find_sources(next(iter(subfolders(folder, IMAGE_FOLDERS)), folder))
    cases = [
        Case(name=str(source.name), patient=source.name.parts[0], images=(source.path,), read=partial(_read, source))
        for source in found.sources
    ]
    cases += [Case(name=problem, patient=problem, read=partial(refuse, problem)) for _, problem in found.refused]
    return Manifest.load(folder).describe(title, cases, Coding.indices(["background"])) if cases else None


def _read(source: Source) -> LabelledScan:
    scan = read_scan(source)
    return LabelledScan(scan=scan, labels=np.zeros(scan.voxels.shape[1:], np.uint8, order="F"))
