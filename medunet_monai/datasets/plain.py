"""A folder of one's own: `images/` beside `labels/` or `masks/`, paired by name."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from medunet_monai.datasets.files import (
    IMAGE_FOLDERS,
    LABEL_FOLDERS,
    entries,
    folded,
    image_files,
    natural_order,
    stem_of,
    subfolders,
    without_last_role,
    without_role,
)
from medunet_monai.datasets.manifest import Manifest
from medunet_monai.datasets.pairs import page_cases, paired_case, refuse
from medunet_monai.datasets.records import Case, LabelledSet
from medunet_monai.errors import DatasetError
from medunet_monai.io.discovery import find_sources
from medunet_monai.scan import Format, Source

logger = logging.getLogger(__name__)

_TRAINING = ("train", "training")
_VALIDATION = ("val", "valid", "validation")
_TEST = ("test", "testing")
_PARTS = (*_TRAINING, *_VALIDATION, *_TEST)
_SLICE_NAME = re.compile(r"(?:.*(?:slice|frame|section)|z)?[-_ ]?(\d+)", re.IGNORECASE)


class _Pair(NamedTuple):
    name: PurePosixPath
    image: Source
    labels: list[Path]


def open_plain(folder: Path) -> LabelledSet | None:
    roots = {PurePosixPath(): found} if (found := _image_and_label_folders(folder)) else {}
    roots = roots or {
        PurePosixPath(part.name): found
        for part in subfolders(folder, _PARTS)
        if (found := _image_and_label_folders(part))
    }
    if not roots:
        return None
    pairs: list[_Pair] = []
    refused: list[str] = []
    for part, (images, labels) in roots.items():
        discovery = find_sources(images)
        refused += [message for _, message in discovery.refused]
        pairs += _pairs(part, discovery.sources, images, labels)
    if not pairs and not refused:
        raise DatasetError(f"{folder}: its images folder holds no scans or pictures. Check the path.")
    manifest = Manifest.load(folder)
    coding = manifest.coding(label for pair in pairs for label in pair.labels)
    namesakes = Counter(pair.name for pair in pairs)
    cases = [
        paired_case(
            [pair.image],
            next(iter(pair.labels), None),
            coding,
            problem=_problem(pair, namesakes[pair.name]),
            name=str(pair.name),
            patient=_patient(pair.name),
            held_out=_part(pair.name) in _VALIDATION,
            test=_part(pair.name) in _TEST,
        )
        for pair in sorted(pairs, key=lambda pair: natural_order(pair.name))
    ]
    cases += [Case(name=problem, patient=problem, read=partial(refuse, problem)) for problem in refused]
    pictures = not refused and all(pair.image.format is Format.PICTURE for pair in pairs)
    if pictures and len(cases) == 1 and len(pages := page_cases(cases[0])) > 1:
        return manifest.describe("a stack of pictures", pages, coding, contiguous=True)
    return manifest.describe("a folder of images and labels", cases, coding, contiguous=pictures and _in_series(cases))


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


def _unwrapped(folder: Path) -> Path:
    """Unzipping `images.zip` into `images/` gives `images/images/`."""
    inner = subfolders(folder, IMAGE_FOLDERS + LABEL_FOLDERS)
    return inner[0] if inner and len(entries(folder)) == 1 else folder


def _pairs(part: PurePosixPath, sources: Sequence[Source], images: Path, folder: Path) -> Iterator[_Pair]:
    """The label of `a/x` is `a/x`, or else `a/x_mask` and the like, or else `a/mask_1` for `a/image_1`."""
    spellings = (folded, without_last_role, without_role)
    labels = image_files(folder)
    index = defaultdict(list)
    for label in labels:
        for spell in spellings:
            index[spell, folded(label.parent.relative_to(folder).as_posix()), spell(stem_of(label))].append(label)
    unused = dict.fromkeys(labels)
    for source in sources:
        names = [source.name]
        if len(source.files) == 1:  # a lone DICOM image's source may be named after its folder
            names.append(PurePosixPath(*source.files[0].parent.relative_to(images).parts, stem_of(source.files[0])))
        keys = [
            (spell, folded(str(name.parent)), stem)
            for name in names
            for spell in spellings
            for stem in (folded(name.name), spell(name.name))
        ]
        matches = next((index[key] for key in keys if key in index), [])
        for label in matches:
            unused.pop(label, None)
        yield _Pair(part / source.name, source, matches)
    if unused:
        logger.warning("Left out %d label files that have no image, such as %s.", len(unused), next(iter(unused)))


def _problem(pair: _Pair, namesakes: int) -> str | None:
    if namesakes > 1:
        return f"{pair.image.path}: another image has the same name. Keep one, or rename one with its label."
    if len(pair.labels) > 1:
        return f"{pair.image.path}: has several labels ({', '.join(path.name for path in pair.labels)}). Keep one."
    return None


def _part(name: PurePosixPath) -> str:
    """`train`, `val` or the like, where the case lies in such a folder."""
    return name.parts[0].lower() if len(name.parts) > 1 and name.parts[0].lower() in _PARTS else ""


def _patient(name: PurePosixPath) -> str:
    return "/".join(name.parts[: 2 if _part(name) else 1])


def _in_series(cases: list[Case]) -> bool:
    """Pictures named 0, 1, 2 or slice_01, slice_02 are taken for neighbouring slices."""
    numbers = [int(match[1]) for case in cases if "/" not in case.name and (match := _SLICE_NAME.fullmatch(case.name))]
    return len(numbers) == len(cases) and numbers == list(range(numbers[0], numbers[0] + len(cases)))
