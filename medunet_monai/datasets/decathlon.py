"""Sets described by `dataset.json`: the Decathlon's and nnU-Net's, whose channels may lie in separate files."""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from medunet_monai.datasets.files import image_files, stem_of, subfolder
from medunet_monai.datasets.manifest import Manifest
from medunet_monai.datasets.pairs import paired_case
from medunet_monai.datasets.records import LabelledSet
from medunet_monai.errors import DatasetError

_CHANNEL_FILE = re.compile(r"(.+)_(\d{4})")


class _Entry(NamedTuple):
    name: str
    images: list[Path]
    label: Path | None
    held_out: bool = False


def open_decathlon(folder: Path) -> LabelledSet | None:
    manifest = Manifest.load(folder)
    try:
        entries = list(_listed(folder, manifest.fields))
    except (KeyError, TypeError, AttributeError, IndexError) as error:
        raise DatasetError(
            f'{manifest.path}: each case must have paths, as in {{"image": "imagesTr/a.nii.gz", "label": '
            '"labelsTr/a.nii.gz"}. Correct the list of cases.'
        ) from error
    entries = entries or list(_found(folder))
    if not entries:
        return None
    coding = manifest.coding(entry.label for entry in entries if entry.label)
    namesakes = Counter(entry.name for entry in entries)
    cases = []
    for entry in entries:
        name = entry.name if namesakes[entry.name] == 1 else _place(entry.images[0], folder)
        problem = _channel_problem(entry, len(manifest.channels))
        cases.append(
            paired_case(
                entry.images, entry.label, coding, problem=problem, name=name, patient=name, held_out=entry.held_out
            )
        )
    return manifest.describe("a set in the Decathlon's or nnU-Net's layout", cases, coding)


def _listed(folder: Path, fields: dict[str, Any]) -> Iterator[_Entry]:
    channel_files = cache(_channel_files)

    def path(text: str) -> Path:
        return folder / text.strip().replace("\\", "/")

    for part in ("training", "validation"):
        for entry in fields.get(part) or ():
            stated = entry["image"]
            images = [path(text) for text in ([stated] if isinstance(stated, str) else stated)]
            name = stem_of(images[0])
            if len(images) == 1 and not images[0].exists() and images[0].parent.is_dir():
                images = channel_files(images[0].parent).get(name, images)  # nnU-Net v1 leaves out the _0000
            yield _Entry(name, images, path(entry["label"]), held_out=part == "validation")
    if isinstance(fields.get("dataset"), dict):
        for name, entry in fields["dataset"].items():
            first, *others = map(path, entry["images"] or [None])
            yield _Entry(name, [first, *others], path(entry["label"]))


def _found(folder: Path) -> Iterator[_Entry]:
    """nnU-Net v2 lists no cases: `imagesTr/a_0000.png` goes with `labelsTr/a.png`."""
    images, labels = subfolder(folder, "imagesTr"), subfolder(folder, "labelsTr")
    if images and labels:
        by_name = {stem_of(path): path for path in image_files(labels, deep=False)}
        for name, files in _channel_files(images, whole_names=by_name).items():
            yield _Entry(name, files, by_name.get(name))


def _channel_files(folder: Path, whole_names: Container[str] = ()) -> dict[str, list[Path]]:
    files = defaultdict(list)
    for path in image_files(folder, deep=False):
        stem = stem_of(path)
        channel = _CHANNEL_FILE.fullmatch(stem)
        files[channel[1] if channel and stem not in whole_names else stem].append(path)
    return dict(files)


def _channel_problem(entry: _Entry, declared: int) -> str | None:
    """One file may hold all the channels, as colours or frames. Numbered files must leave no gap."""
    matches = (_CHANNEL_FILE.fullmatch(stem_of(path)) for path in entry.images)
    numbers = sorted(int(match[2]) for match in matches if match and match[1] == entry.name)
    count = len(entry.images)
    if numbers == list(range(len(numbers))) and (count == 1 or declared in (0, count)):
        return None
    return f"{entry.images[0]}: its case needs {declared or numbers[-1] + 1} channel files, from _0000. Add the others."


def _place(image: Path, folder: Path) -> str:
    return (image.relative_to(folder) if image.is_relative_to(folder) else image).as_posix()
