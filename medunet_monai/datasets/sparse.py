"""Volumes in which only some slices are labelled."""

from dataclasses import replace
from typing import Literal

import numpy as np

from medunet_monai.datasets.records import LabelledScan
from medunet_monai.errors import DatasetError
from medunet_monai.io.labels.pieces import bounding_box

LabelledSlices = Literal["all", "marked"] | list[int] | None
_SAME_ORGAN = 0.3  # Dice between the labels on either side of a gap
_FEWEST_PIXELS = 16  # smaller spots can line up by chance


def with_labelled_slices(case: LabelledScan, stated: LabelledSlices, name: str) -> LabelledScan:
    """The case, with its other slices unknown. Where nothing is stated, that takes clear signs of skipped slices."""
    labels, notes = case.labels, case.notes
    if stated == "all":
        return case
    if isinstance(stated, list):
        if max(stated, default=0) >= labels.shape[2]:
            raise DatasetError(f'{name}: has slices 0 to {labels.shape[2] - 1}. Correct its "labelled_slices".')
        axis, slices = 2, np.array(stated, int)
    else:
        marked = _marked(labels)
        skipping = [axis for axis in (2, 1, 0) if _skips_slices(labels, axis, marked[axis])]
        if stated is None and (not skipping or case.known is not None):
            return case
        single = [axis for axis in (2, 1, 0) if len(marked[axis]) == 1]
        axis = [*skipping, *single, 2 - int(case.scan.spacing[::-1].round(3).argmax())][0]
        slices = marked[axis]
        if stated is None:
            notes += (f"Labels are on {len(slices)} slices with gaps between them, so the others count as unknown.",)
    known = np.zeros(labels.shape, bool, order="F")
    np.moveaxis(known, axis, 0)[slices] = True
    return replace(case, labels=labels * known, known=known if case.known is None else known & case.known, notes=notes)


def _marked(labels: np.ndarray) -> list[np.ndarray]:
    """Along each axis, the slices that hold a label."""
    if not (box := bounding_box(labels)):
        return [np.empty(0, int)] * 3
    others = ((1, 2), (0, 2), (0, 1))
    return [side.start + np.flatnonzero(labels[box].any(axis=axes)) for side, axes in zip(box, others, strict=True)]


def _skips_slices(labels: np.ndarray, axis: int, marked: np.ndarray) -> bool:
    """Whether most marked slices are followed by blank ones, after which the same shapes go on."""
    planes, gaps = np.moveaxis(labels, axis, 0), np.flatnonzero(np.diff(marked) > 1)
    if min(planes.shape[1:]) == 1 or 2 * len(gaps) < len(marked):
        return False
    bridged = 0
    for before, after in ((planes[marked[gap]], planes[marked[gap + 1]]) for gap in gaps):
        shared = np.count_nonzero((before == after) & (before != 0))
        size = (np.count_nonzero(before) + np.count_nonzero(after)) / 2
        bridged += bool(shared >= max(_FEWEST_PIXELS, _SAME_ORGAN * size))
    return bool(bridged) and 2 * bridged >= len(marked)
