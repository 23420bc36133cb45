"""Recognising a labelled set from its folder."""

from functools import partial
from pathlib import Path

from medunet_monai.datasets.amos import as_amos
from medunet_monai.datasets.beside import open_beside, open_results
from medunet_monai.datasets.case_folders import open_case_folders
from medunet_monai.datasets.chaos import open_chaos
from medunet_monai.datasets.chase import open_chase
from medunet_monai.datasets.decathlon import open_decathlon
from medunet_monai.datasets.declarations import as_declared, dicom_spelling
from medunet_monai.datasets.drive import open_drive
from medunet_monai.datasets.files import entries, subfolders
from medunet_monai.datasets.isbi import open_isbi
from medunet_monai.datasets.isic import open_isic
from medunet_monai.datasets.manifest import Manifest
from medunet_monai.datasets.plain import open_plain
from medunet_monai.datasets.records import LabelledSet
from medunet_monai.datasets.selection import Choice
from medunet_monai.datasets.unlabelled import open_holding_none, open_unlabelled
from medunet_monai.errors import DatasetError

_PUBLIC_SETS = (open_drive, open_isbi, open_isic, open_chase)
_LAYOUTS = (open_holding_none, open_decathlon, open_plain, open_case_folders)
_WHOLE_TREES = (open_results, open_beside)  # these search every level themselves, and are tried last
_MOST_WRAPPERS = 4
_WIDEST_WRAPPER = 32  # a level with more folders than this is no wrapping: a home folder, say


def open_dataset(
    path: str | Path,
    *,
    modality: str | None = None,
    classes: Choice | None = None,
    skip_lacking: bool = False,
    allow_unlabelled: bool = False,
) -> LabelledSet:
    """The labelled set in this folder, or in one wrapped in it. Cases are listed here, and read by `check_dataset`.

    `modality` picks the CT or MR of CHAOS and AMOS, and for other sets replaces what they declare. `classes` selects,
    renames and merges, as in `["liver", "spleen=Milz", "kidney=left kidney+right kidney"]`. With `skip_lacking`, as for
    one set of several, it may name classes that this set lacks. With `allow_unlabelled`, a folder of scans without
    labels opens as a set that is marked `unlabelled`.
    """
    dataset = find_dataset(path, modality=modality, classes=classes, skip_lacking=skip_lacking)
    if dataset is None and allow_unlabelled and (scans := open_unlabelled(manifest := _manifest_at(path))):
        dataset = as_declared(scans, manifest, modality=dicom_spelling(modality))
    if dataset is None:
        raise DatasetError(
            f"{path}: no labelled set was recognised. Put the images in images/ and their labels, under the same "
            'names, in labels/; or name the images\' folder in a dataset.json, as {"scans": "../scans"}.'
        )
    return dataset


def find_dataset(
    path: str | Path, *, modality: str | None = None, classes: Choice | None = None, skip_lacking: bool = False
) -> LabelledSet | None:
    """As `open_dataset`, but None for a folder in no known layout."""
    top, modality = _manifest_at(path), dicom_spelling(modality)
    declared = partial(as_declared, modality=modality, classes=classes, skip_lacking=skip_lacking)
    level = [top]
    for _ in range(_MOST_WRAPPERS + 1):
        found = [(dataset, manifest) for manifest in level if (dataset := _stored(manifest, modality))]
        if len(found) > 1:
            names = ", ".join(manifest.folder.relative_to(top.folder).as_posix() for _, manifest in found)
            raise DatasetError(f"{path}: holds several labelled sets ({names}). Give the folder of one.")
        if found:
            return declared(*found[0])
        inner = [folder for manifest in level for folder in subfolders(manifest.folder)]
        if len(inner) > _WIDEST_WRAPPER:
            break
        level = list(map(Manifest.load, inner))
    dataset = next(filter(None, (read(top) for read in _WHOLE_TREES)), None)
    return dataset and declared(dataset, top)


def recognise(folder: Path, *, classes: Choice | None = None) -> LabelledSet | None:
    """The set that lies in exactly this folder, if any."""
    dataset = _stored(manifest := Manifest.load(folder), None)
    return dataset and as_declared(dataset, manifest, classes=classes)


def _manifest_at(path: str | Path) -> Manifest:
    place = Path(path).expanduser().absolute()
    if place.suffix.lower() == ".json" and place.is_file():
        return Manifest.load(place.parent, place)
    if not place.is_dir():
        cause = "is a file. Give the set's folder, unpacked" if place.exists() else "does not exist. Check the path"
        raise DatasetError(f"{path}: {cause}.")
    if not entries(place):
        raise DatasetError(f"{path}: is empty. Give the folder that holds the images and their labels.")
    return Manifest.load(place)


def _stored(manifest: Manifest, modality: str | None) -> LabelledSet | None:
    """The set as its files have it, before its classes are chosen."""
    folder = manifest.folder
    dataset = open_chaos(folder, modality) or next(filter(None, (read(folder) for read in _PUBLIC_SETS)), None)
    dataset = dataset or next(filter(None, (read(manifest) for read in _LAYOUTS)), None)
    return dataset and as_amos(dataset, manifest, modality)
