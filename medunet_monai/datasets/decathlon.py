"""The Decathlon's, nnU-Net's and Auto3DSeg's sets: listed in a JSON file, or in `imagesTr/` and `labelsTr/`."""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

from medunet_monai.datasets.entries import TEST, TRAINING, VALIDATION, Entry, assemble
from medunet_monai.datasets.files import image_files, stem_of, subfolder
from medunet_monai.datasets.label_search import LabelSearch
from medunet_monai.datasets.manifest import ListedCase, Manifest
from medunet_monai.datasets.pairs import image_path
from medunet_monai.datasets.records import Fold, LabelledSet
from medunet_monai.io.labels.read import label_files

_CHANNEL_FILE = re.compile(r"(.+)_(\d{4})")
_FOLDER_ENDINGS = {TRAINING: "Tr", VALIDATION: "Va", TEST: "Ts"}


def open_decathlon(manifest: Manifest) -> LabelledSet | None:
    """What a listed case says about itself is added to the manifest's `cases`."""
    listed = list(_listed(manifest))
    if not any(entry.labels for entry, _ in listed):
        listed = []
    entries = [entry for entry, _ in listed]
    taken = {entry.images[0] for entry in entries}
    for part in _FOLDER_ENDINGS:
        if not any(entry.part == part for entry in entries):
            entries += [entry for entry in _found(manifest.folder, part) if entry.images[0] not in taken]
    if not entries:
        return None
    namesakes = Counter(entry.name for entry in entries)
    for index, entry in enumerate(entries):
        name = entry.name if namesakes[entry.name] == 1 else _place(entry, manifest.folder)
        entries[index] = replace(
            entry, name=name, patient=name, problem=_channel_problem(entry, len(manifest.channels))
        )
    stated = {entry.name: case for entry, (_, case) in zip(entries, listed, strict=False)}
    for name, case in stated.items():
        manifest.declare(name, case)
    dataset = assemble("a set in the Decathlon's or nnU-Net's layout", entries, manifest)
    return replace(dataset, folds=_folds({e.name: stated.get(e.name) for e in entries if e.part == TRAINING}))


def _listed(manifest: Manifest) -> Iterator[tuple[Entry, ListedCase]]:
    channel_files = cache(_channel_files)
    named = manifest.dataset if isinstance(manifest.dataset, dict) else {}
    parts = ((TRAINING, manifest.training), (VALIDATION, manifest.validation), (TEST, manifest.test))
    cases = [(part, "", case) for part, cases in parts for case in cases if case.label or part != TEST]
    for part, name, case in cases + [(TRAINING, name, case) for name, case in named.items()]:
        images = list(map(manifest.resolved, case.image))
        name = name or stem_of(images[0])
        if len(images) == 1 and not images[0].exists() and images[0].parent.is_dir():
            images = channel_files(images[0].parent).get(name, images)  # nnU-Net v1 leaves out the _0000
        labels = label_files(manifest.resolved(case.label)) if case.label else []
        yield Entry(name=name, patient=name, images=images, labels=labels, part=part), case


def _found(folder: Path, part: str) -> Iterator[Entry]:
    """nnU-Net v2 lists no cases: `imagesTr/a_0000.png` goes with `labelsTr/a.png`. Test images may have no labels."""
    images, labels = (subfolder(folder, kind + _FOLDER_ENDINGS[part]) for kind in ("images", "labels"))
    if images and labels:
        search = LabelSearch(labels)
        cases = _channel_files(images, whole_names={stem_of(path) for path in search.files})
        for (name, files), own in zip(cases.items(), search.labels_of([[name] for name in cases]), strict=True):
            if own or part == TRAINING:
                yield Entry(name=name, patient=name, images=files, labels=own, part=part)


def _folds(cases: dict[str, ListedCase | None]) -> tuple[Fold, ...]:
    """Auto3DSeg gives each case the fold that validates on it. One with none, or with -1, is always trained on."""
    fold_of = {name: case.fold for name, case in cases.items() if case and case.fold is not None and case.fold >= 0}
    sides = (frozenset(name for name in fold_of if fold_of[name] == fold) for fold in sorted(set(fold_of.values())))
    return tuple(Fold(frozenset(cases) - side, side) for side in sides if len(side) < len(cases))


def _channel_files(folder: Path, whole_names: Container[str] = ()) -> dict[str, list[Path]]:
    files = defaultdict(list)
    for path in image_files(folder, deep=False):
        stem = stem_of(path)
        channel = _CHANNEL_FILE.fullmatch(stem)
        files[channel[1] if channel and stem not in whole_names else stem].append(path)
    return dict(files)


def _channel_problem(entry: Entry, declared: int) -> str | None:
    """One file may hold all the channels, as colours or frames. Numbered files must leave no gap."""
    matches = (_CHANNEL_FILE.fullmatch(stem_of(image_path(path))) for path in entry.images)
    numbers = sorted(int(match[2]) for match in matches if match and match[1] == entry.name)
    count = len(entry.images)
    if numbers == list(range(len(numbers))) and (count == 1 or declared in (0, count)):
        return None
    return f"{entry.images[0]}: its case needs {declared or numbers[-1] + 1} channel files, from _0000. Add the others."


def _place(entry: Entry, folder: Path) -> str:
    image = image_path(entry.images[0])
    return (image.relative_to(folder) if image.is_relative_to(folder) else image).as_posix()
