"""A folder for each case, with its scan and a folder of masks: `p1/ct.nii.gz`, `p1/segmentations/liver.nii.gz`."""

import csv
import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from medunet_monai.datasets import totalsegmentator
from medunet_monai.datasets.entries import PARTS, TRAINING, Entry, assemble
from medunet_monai.datasets.files import LABEL_FOLDERS, file_named, image_files, stem_of, subfolders
from medunet_monai.datasets.manifest import CaseFacts, Manifest
from medunet_monai.datasets.records import LabelledSet
from medunet_monai.errors import DatasetError
from medunet_monai.io.labels.read import label_files

logger = logging.getLogger(__name__)

_TABLE = "meta.csv"
_MODALITIES = {"ct": "CT", "mr": "MR", "mri": "MR"}
_SCAN_NAMES = (*_MODALITIES, "image", "img", "imaging", "volume", "scan")


def open_case_folders(manifest: Manifest) -> LabelledSet | None:
    """The modality that a scan is named after is added to the manifest's `cases`."""
    folder = manifest.folder
    places = [inner for place in subfolders(folder) for inner in (subfolders(place) if _part(place) else [place])]
    labels = {place: masks[0] for place in places if (masks := subfolders(place, LABEL_FOLDERS))}
    scans = {place: scan for place in places if (scan := _scan_in(place))} if labels else {}
    if 2 * len(scans.keys() & labels.keys()) <= len(scans):
        return None
    parts = _parts_in_table(folder)
    if (table := file_named(folder, _TABLE)) and (unlisted := [p.name for p in scans if p.name not in parts]):
        logger.warning(
            "%s gives no split for %d cases, such as %s. They may be trained on.", table, len(unlisted), unlisted[0]
        )
    entries = []
    for place, scan in scans.items():
        name = place.relative_to(folder).as_posix()
        part = parts.get(place.name) or (_part(place.parent) if place.parent != folder else None) or TRAINING
        files = label_files(labels[place]) if place in labels and any(labels[place].iterdir()) else []
        entries.append(Entry(name=name, patient=name, images=[scan], labels=files, part=part))
    named = {
        entry.name: _MODALITIES.get(stem_of(scan).lower()) for entry, scan in zip(entries, scans.values(), strict=True)
    }
    for name, modality in named.items():
        manifest.declare(name, CaseFacts(modality=modality))
    if not (release := totalsegmentator.release_of(entries, set(named.values()), has_table=bool(parts))):
        return assemble("a folder for each case", entries, manifest)
    dataset = assemble(release.title, entries, manifest, order=release.class_names)
    return replace(dataset, licence=release.licence, credit=release.credit, limits=release.limits)


def _part(folder: Path) -> str | None:
    return PARTS.get(folder.name.lower())


def _scan_in(place: Path) -> Path | None:
    files = image_files(place, deep=False)
    files = [file for file in files if stem_of(file).lower() in _SCAN_NAMES] or files
    return files[0] if len(files) == 1 else None


def _parts_in_table(folder: Path) -> Mapping[str, str]:
    """TotalSegmentator's `meta.csv` puts each `image_id` in a `split`."""
    if not (path := file_named(folder, _TABLE)):
        return {}
    try:
        lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
        start = next((number for number, line in enumerate(lines) if "split" in line.lower()), None)
        if start is None:
            return {}
        reader = csv.reader(lines[start:], delimiter=max(";,\t|", key=lines[start].count))
        header, *rows = ([cell.strip() for cell in row] for row in reader)
    except (OSError, csv.Error) as error:
        raise DatasetError(f"{path}: cannot be read ({error}). Save it as CSV in UTF-8.") from error
    columns = [title.lower().replace(" ", "_") for title in header]
    if not {"image_id", "split"} <= set(columns):
        raise DatasetError(f"{path}: needs the columns image_id and split. Correct its header, or remove it.")
    parts = {}
    for row in (dict(zip(columns, row, strict=False)) for row in rows):
        if (name := row.get("image_id")) and (split := row.get("split")):
            if split.lower() not in PARTS:
                raise DatasetError(f"{path}: the split of {name} is {split!r}. Give train, val or test.")
            parts[name] = PARTS[split.lower()]
    return parts
