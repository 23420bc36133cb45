"""Gives every new result its stem, before the first case runs. A result keeps its stem for good."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import count
from pathlib import Path

from medunet_monai.prediction.folder import OutputFolder
from medunet_monai.prediction.result import Stem, folded, stem_of
from medunet_monai.scan import Source

MAX_STEM_BYTES = 205  # with the longest prefix, number and suffix, a name stays within 255
MAX_TAG_LENGTH = 24


def name_results(tags: Mapping[Source, str], sources: Iterable[Source], folder: OutputFolder) -> dict[Source, Stem]:
    """A stem for each key of `tags`: its input's name, with any tag, and with a number if that is taken.

    No stem's files clash with a folder that mirrors one of `sources`.
    """
    taken = {*_stems_of_folders(sources, folder.path), *(folded(result.stem.path()) for result in folder.results())}
    numbers: dict[str, Iterator[int]] = defaultdict(lambda: count(2))  # namesakes go on where the last one stopped
    stems: dict[Source, Stem] = {}

    def take(source: Source, stem: Stem) -> None:
        if folded(stem.path()) not in taken and folder.listing(stem.folder).is_free(stem.name):
            taken.add(folded(stem.path()))
            stems[source] = stem

    wanted = {source: Stem(folder.path / source.name.parent, _name(source, tag)) for source, tag in tags.items()}
    for source, stem in wanted.items():  # all plain names first, so that scan_2.nii is not displaced by a number
        take(source, stem)
    for source, stem in wanted.items():
        while source not in stems:
            take(source, Stem(stem.folder, f"{stem.name}_{next(numbers[folded(stem.path())])}"))
    return stems


def _name(source: Source, tag: str) -> str:
    ending = "_" + re.sub(r"[^\w-]", "_", tag)[:MAX_TAG_LENGTH] if tag else ""
    name = source.name.name.lstrip(".") or "scan"  # a hidden result would never be found again
    while len(os.fsencode(name + ending)) > MAX_STEM_BYTES:
        name = name[:-1]
    return name + ending


def _stems_of_folders(sources: Iterable[Source], root: Path) -> Iterator[str]:
    for parts in {source.name.parent.parts for source in sources}:
        for depth, name in enumerate(parts):
            if stem := stem_of(name):
                yield folded(root.joinpath(*parts[:depth], stem))
