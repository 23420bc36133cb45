"""Recognising a labelled set from its folder."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from medunet_monai.datasets.chaos import open_chaos
from medunet_monai.datasets.chase import open_chase
from medunet_monai.datasets.decathlon import open_decathlon
from medunet_monai.datasets.drive import open_drive
from medunet_monai.datasets.files import entries, subfolders
from medunet_monai.datasets.isbi import open_isbi
from medunet_monai.datasets.isic import open_isic
from medunet_monai.datasets.manifest import FILE_NAME
from medunet_monai.datasets.plain import open_plain
from medunet_monai.datasets.records import LabelledScan, LabelledSet
from medunet_monai.datasets.unlabelled import open_holding_none, open_unlabelled
from medunet_monai.errors import DatasetError

_READERS = (open_holding_none, open_drive, open_isbi, open_isic, open_chase, open_decathlon, open_plain)
_MOST_WRAPPERS = 4
_WIDEST_WRAPPER = 32  # a level with more folders than this is no wrapping: a home folder, say


def open_dataset(path: str | Path, *, modality: str | None = None, allow_unlabelled: bool = False) -> LabelledSet:
    """The labelled set in this folder, or in one wrapped in it. Cases are listed here, and read by `check_dataset`.

    `modality` picks CHAOS's CT instead of its MR, and for other sets replaces what they declare. With
    `allow_unlabelled`, a folder of scans in no known layout opens as a set that is marked `unlabelled`.
    """
    dataset = find_dataset(path, modality=modality)
    if dataset is None and allow_unlabelled:
        dataset = _with_modality(open_unlabelled(_folder(path)), modality)
    if dataset is None:
        raise DatasetError(
            f"{path}: no labelled set was recognised. Put the images in images/ and their masks, under the same names, "
            "in labels/; or give a folder with dataset.json, CHAOS, DRIVE, CHASE_DB1, ISBI 2012 or ISIC 2017."
        )
    return dataset


def find_dataset(path: str | Path, *, modality: str | None = None) -> LabelledSet | None:
    """As `open_dataset`, but None for a folder in no known layout."""
    folder = _folder(path)
    if not folder.is_dir():
        cause = "is a file. Give the set's folder, unpacked" if folder.exists() else "does not exist. Check the path"
        raise DatasetError(f"{path}: {cause}.")
    if not entries(folder):
        raise DatasetError(f"{path}: is empty. Give the folder that holds the images and their labels.")
    level = [folder]
    for _ in range(_MOST_WRAPPERS + 1):
        found = {place: dataset for place in level if (dataset := recognise(place, modality=modality))}
        if len(found) > 1:
            names = ", ".join(place.relative_to(folder).as_posix() for place in found)
            raise DatasetError(f"{path}: holds several labelled sets ({names}). Give the folder of one.")
        if found:
            return found.popitem()[1]
        level = [inner for place in level for inner in subfolders(place)]
        if len(level) > _WIDEST_WRAPPER:
            break
    return None


def recognise(folder: Path, *, modality: str | None = None) -> LabelledSet | None:
    """The set that lies in exactly this folder, if any."""
    chaos = open_chaos(folder, _dicom_spelling(modality))
    return _with_modality(chaos or next(filter(None, (read(folder) for read in _READERS)), None), modality)


def _folder(path: str | Path) -> Path:
    folder = Path(path).expanduser().absolute()
    return folder.parent if folder.name == FILE_NAME and folder.is_file() else folder


def _dicom_spelling(modality: str | None) -> str | None:
    return {"MRI": "MR"}.get(modality.upper(), modality.upper()) if modality else None


def _with_modality(dataset: LabelledSet | None, modality: str | None) -> LabelledSet | None:
    if dataset is None or not (modality := _dicom_spelling(modality) or dataset.modality):
        return dataset
    cases = tuple(replace(case, read=partial(_read_as, case.read, modality)) for case in dataset.cases)
    return replace(dataset, cases=cases, modality=modality)


def _read_as(read: Callable[[], LabelledScan], modality: str) -> LabelledScan:
    case = read()
    return replace(case, scan=replace(case.scan, modality=case.scan.modality or modality))
