"""Labels that have no folder of their own: they lie beside their scans, or are the output of `medunet predict`."""

import logging
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from medunet_monai.datasets.dicom_labels import drawn_on
from medunet_monai.datasets.entries import PARTS, assemble, entry_at, refused_entry
from medunet_monai.datasets.files import folded, natural_order, stem_of
from medunet_monai.datasets.manifest import Manifest
from medunet_monai.datasets.plain import open_paired
from medunet_monai.datasets.records import LabelledSet
from medunet_monai.datasets.results import Results
from medunet_monai.io.discovery import find_sources
from medunet_monai.io.labels.read import LabelFile, organ_in
from medunet_monai.scan import Format, Source

logger = logging.getLogger(__name__)


def open_results(manifest: Manifest) -> LabelledSet | None:
    """Records hold only the name of the scans' folder, so that is looked for in and around the output folder."""
    folder = manifest.folder
    records = Results(folder).records.values()
    if len(names := {result.input_folder for result in records}) != 1:
        return None
    name = names.pop()
    for scans in (place if place.name == name else place / name for place in (folder, *folder.parents[:2])):
        if all((scans / result.input_path).exists() for result in records):
            return open_paired({PurePosixPath(): (scans, folder)}, manifest, labelled_only=True)
    return None


def open_beside(manifest: Manifest) -> LabelledSet | None:
    """A study holds many series that no one labelled, so scans without a label are left out."""
    discovery = find_sources(manifest.folder, exclude=Results(manifest.folder).owns)
    masks = [source for source in discovery.sources if _stem_without_role(source) != stem_of(source.path)]
    scans = [source for source in discovery.sources if _stem_without_role(source) == stem_of(source.path)]
    owners = drawn_on((path for path, _ in discovery.skipped), scans)
    within = defaultdict(list)
    for scan in scans:
        for folder in scan.files[0].parents:
            within[folder].append(scan)
    labels = defaultdict(list)
    for path, referred in owners.items():
        for scan in referred or _only(within[path.parent]):
            labels[scan].append(LabelFile(path))
    by_name = {(scan.path.parent, folded(stem_of(scan.path))): scan for scan in scans}
    for mask in masks:
        namesake = by_name.get((mask.path.parent, folded(_stem_without_role(mask) or "")))
        nameless = _stem_without_role(mask) is None or mask.path.name.lower().endswith(".seg.nrrd")
        for scan in [namesake] if namesake else _only(within[mask.path.parent]) if nameless else ():
            labels[scan].append(LabelFile(mask.path))
    if not labels:
        return None
    used = {file.path for files in labels.values() for file in files}
    if unused := [path for path in (*owners, *(mask.path for mask in masks)) if path not in used]:
        logger.warning("Left out %d label files whose scans were not found, such as %s.", len(unused), unused[0])
    if unlabelled := [scan for scan in scans if scan not in labels]:
        logger.warning("Left out %d scans that have no label, such as %s.", len(unlabelled), unlabelled[0].path)
    skip = _shared_folders([scan.name for scan in labels])
    found = [
        entry_at(scan.name, scan, labels[scan], skip=skip)
        for scan in sorted(labels, key=lambda s: natural_order(s.name))
    ]
    found += [refused_entry(path, problem) for path, problem in discovery.refused if unused]
    return assemble("a folder of scans and labels", found, manifest)


def _stem_without_role(source: Source) -> str | None:
    return stem_of(source.path) if source.format is Format.DICOM else organ_in(stem_of(source.path))


def _only(scans: list[Source]) -> list[Source]:
    return scans if len(scans) == 1 else []


def _shared_folders(names: Sequence[PurePosixPath]) -> int:
    """How many folders wrap all the cases, such as a collection's name above its patients."""
    shared = Path(os.path.commonpath([name.parent for name in names])).parts
    return next((depth for depth, name in enumerate(shared) if name.lower() in PARTS), len(shared))
