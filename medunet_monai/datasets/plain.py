"""A folder of one's own: `images/` beside `labels/` or `masks/`, paired by name."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from medunet_monai.datasets.dicom_labels import drawn_on
from medunet_monai.datasets.entries import PARTS, TEST, Entry, assemble, entry_at, refused_entry
from medunet_monai.datasets.files import (
    IMAGE_FOLDERS,
    LABEL_FOLDERS,
    entries,
    image_files,
    natural_order,
    stem_of,
    subfolders,
)
from medunet_monai.datasets.label_search import LabelSearch
from medunet_monai.datasets.licences import strictest
from medunet_monai.datasets.manifest import Manifest
from medunet_monai.datasets.pairs import page_cases
from medunet_monai.datasets.records import Case, LabelledSet
from medunet_monai.datasets.results import Results
from medunet_monai.errors import DatasetError
from medunet_monai.io.discovery import find_sources
from medunet_monai.io.labels.read import LabelFile
from medunet_monai.scan import Format, Source

logger = logging.getLogger(__name__)

_SLICE_NAME = re.compile(r"(?:.*(?:slice|frame|section)|z)?[-_ ]?(\d+)", re.IGNORECASE)


def open_plain(manifest: Manifest) -> LabelledSet | None:
    folder = manifest.folder
    both = (
        (manifest.resolved(manifest.scans), _labels_in(folder)) if manifest.scans else _image_and_label_folders(folder)
    )
    roots = {PurePosixPath(): both} if both else {}
    roots = roots or {
        PurePosixPath(part.name): both for part in subfolders(folder, PARTS) if (both := _image_and_label_folders(part))
    }
    return open_paired(roots, manifest) if roots else None


def open_paired(
    roots: dict[PurePosixPath, tuple[Path, Path]], manifest: Manifest, *, labelled_only: bool = False
) -> LabelledSet:
    """`roots` holds the image and label folders of each part of the set."""
    searches = {part: LabelSearch(labels) for part, (_, labels) in roots.items()}
    found = [entry for part, (images, _) in roots.items() for entry in _entries(part, images, searches[part])]
    kept = [
        entry for entry in found if entry.labels or not (labelled_only or (entry.part == TEST and not entry.problem))
    ]
    if len(kept) < len(found):
        logger.warning("Left out %d images that have no label.", len(found) - len(kept))
    if not kept:
        raise DatasetError(f"{manifest.folder}: its images folder holds no labelled scans or pictures. Check the path.")
    kept.sort(key=lambda entry: natural_order(entry.name))
    dataset = assemble("a folder of images and labels", kept, manifest)
    dataset = replace(dataset, licence=strictest(filter(None, (s.results.licence for s in searches.values()))))
    if not all(isinstance(image := entry.images[0], Source) and image.format is Format.PICTURE for entry in kept):
        return dataset
    if len(kept) == 1 and len(pages := page_cases(dataset.cases[0])) > 1:
        return replace(dataset, title="a stack of pictures", cases=pages, contiguous=True)
    return replace(dataset, contiguous=_in_series(dataset.cases))


def _image_and_label_folders(folder: Path) -> tuple[Path, Path] | None:
    images, labels = subfolders(folder, IMAGE_FOLDERS), subfolders(folder, LABEL_FOLDERS)
    if not (images and labels):
        return None
    labels = [path for path in labels if image_files(path)] if len(labels) > 1 else labels
    for candidates in (images, labels):
        if len(candidates) > 1:
            names = " and ".join(path.name for path in candidates)
            raise DatasetError(f"{folder}: holds both {names}. Rename the one that is not meant.")
    return (_unwrapped(images[0]), _unwrapped(labels[0])) if labels else None


def _labels_in(folder: Path) -> Path:
    return next(iter(subfolders(folder, LABEL_FOLDERS)), folder)


def _unwrapped(folder: Path) -> Path:
    """Unzipping `images.zip` into `images/` gives `images/images/`."""
    inner = subfolders(folder, IMAGE_FOLDERS + LABEL_FOLDERS)
    return inner[0] if inner and len(entries(folder)) == 1 else folder


def _entries(part: PurePosixPath, images: Path, search: LabelSearch) -> list[Entry]:
    discovery = find_sources(images, exclude=Results(images).owns)
    sources = discovery.sources
    namesakes, neighbours = Counter(s.name for s in sources), Counter(s.name.parts[0] for s in sources)
    labels = search.labels_of(
        [_names(source, images, alone=neighbours[source.name.parts[0]] == 1) for source in sources]
    )
    owners = drawn_on([*search.files, *(path for path, _ in discovery.skipped)], sources)
    found = []
    for source, own in zip(sources, labels, strict=True):
        own = [file for file in own if file.path != source.path]
        own = own or [LabelFile(path) for path, scans in owners.items() if source in scans]
        problem = None
        if namesakes[source.name] > 1:
            problem = f"{source.path}: another image has the same name. Keep one, or rename one with its label."
        for file in own:
            search.unused.pop(file.path, None)
            if (scans := owners.get(file.path)) and source not in scans:
                problem = f"{file.path}: was drawn on {scans[0].name}, not {source.name}. Rename it."
        by_model = bool(own) and own[0].path in search.results.uncorrected
        found.append(replace(entry_at(part / source.name, source, own), problem=problem, model_labelled=by_model))
    if unused := [path for path in search.unused if not path.is_relative_to(images)]:
        logger.warning("Left out %d label files that have no image, such as %s.", len(unused), unused[0])
    return found + [refused_entry(path, problem) for path, problem in discovery.refused]


def _names(source: Source, images: Path, *, alone: bool) -> list[PurePosixPath]:
    """A lone DICOM image's source may be named after its folder, and a folder's only scan may go by that folder."""
    names = [source.name]
    if len(source.files) == 1 and source.files[0] != images:
        names.append(PurePosixPath(*source.files[0].parent.relative_to(images).parts, stem_of(source.files[0])))
    return [*names, PurePosixPath(source.name.parts[0])] if alone else names


def _in_series(cases: Sequence[Case]) -> bool:
    """Pictures named 0, 1, 2 or slice_01, slice_02 are taken for neighbouring slices."""
    numbers = [int(match[1]) for case in cases if "/" not in case.name and (match := _SLICE_NAME.fullmatch(case.name))]
    return len(numbers) == len(cases) and numbers == list(range(numbers[0], numbers[0] + len(cases)))
