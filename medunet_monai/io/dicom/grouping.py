"""The unit that sorting DICOM files works with, and the one way of sorting."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from medunet_monai.io.dicom.headers import SeriesId, Slice

Item = TypeVar("Item")


@dataclass(eq=False)
class Volume:
    """Slices that should form one case."""

    folder: Path  # the nearest that holds them all
    series: SeriesId
    slices: list[Slice]
    tags: tuple[str, ...] = ()  # what tells it from the others of its series, such as "echo2"


def grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> dict[Any, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups
