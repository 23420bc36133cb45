"""A progress bar that appears only when the work takes a while."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


def progress(items: Sequence[Item], description: str) -> Iterable[Item]:
    return tqdm(items, desc=description, unit="case", delay=2, mininterval=0.5, leave=False, disable=None)
