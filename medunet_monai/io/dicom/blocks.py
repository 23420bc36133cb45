"""Parts a series taken in blocks that fit no common grid, as in two breath-holds or table positions."""

from collections.abc import Iterator
from itertools import combinations, pairwise

import numpy as np

from medunet_monai.io.dicom.grouping import grouped
from medunet_monai.io.dicom.headers import Slice
from medunet_monai.io.dicom.stack import depths, gaps, is_even

MAX_BLOCKS = 16
_SMALLEST_UNTAGGED = 3  # slices; any two lie on some grid
_TAIL = 32  # how many of a block's last slices say whether the next continue it


def split_blocks(slices: list[Slice]) -> list[list[Slice]]:
    """Even blocks in order along the stack. Parallel slices that need no parting, or allow none, stay together."""
    if is_even(slices):
        return [slices]
    for pieces in _ways_to_cut(slices):
        if not all(map(is_even, pieces)):
            continue
        blocks = sorted(_join_neighbours(pieces), key=lambda block: depths(block).min())
        is_tagged = len(pieces) < len(slices)
        is_large = (max if is_tagged else min)(map(len, blocks)) >= _SMALLEST_UNTAGGED
        if (
            1 < len(blocks) <= MAX_BLOCKS
            and is_large
            and all(map(is_even, blocks))
            and not any(_interleave(*pair) for pair in combinations(blocks, 2))
            and not any(_lack_slices_between(*pair, is_tagged) for pair in pairwise(blocks))
        ):
            return blocks
    return [slices]


def _ways_to_cut(slices: list[Slice]) -> Iterator[list[list[Slice]]]:
    """By each tag that can mark a block, and then slice by slice, in the order of their numbers or positions."""
    for field in ("stack", "acquisition", "time"):
        parts = grouped(slices, lambda image, field=field: getattr(image.variant, field))  # type: ignore[misc]
        if len(parts) > 1:
            yield [parts[key] for key in sorted(parts)]
    yield [[image] for image in sorted(slices, key=lambda image: (image.instance_number or 0, image.frame))]
    yield [[slices[index]] for index in np.argsort(depths(slices))]


def _join_neighbours(pieces: list[list[Slice]]) -> list[list[Slice]]:
    blocks = [list(pieces[0])]
    for before, piece in pairwise(pieces):
        if is_even(blocks[-1][-max(_TAIL, len(before)) :] + piece):
            blocks[-1] += piece
        else:
            blocks.append(list(piece))
    return blocks


def _interleave(first: list[Slice], second: list[Slice]) -> bool:
    """Such blocks would each be the whole volume with every other slice left out."""
    one, other = depths(first), depths(second)
    overlap = min(one.max(), other.max()) - max(one.min(), other.min())
    return bool(2 * overlap > max(np.ptp(one), np.ptp(other)))


def _lack_slices_between(lower: list[Slice], upper: list[Slice], is_tagged: bool) -> bool:
    """A gap of whole steps means missing slices, unless the numbering runs on and something else marks a new block."""
    steps = [float(gaps(block).mean()) for block in (lower, upper) if len(block) > 1]
    distance = depths(upper).min() - depths(lower).max()
    if not any(distance > 1.5 * step and abs(distance / step - round(distance / step)) < 0.2 for step in steps):
        return False
    one, other = ([(image.instance_number or 0) + image.frame for image in block] for block in (lower, upper))
    runs_on = len(set(one + other)) > 1 and max(one) + 1 >= min(other) and max(other) + 1 >= min(one)
    return not (runs_on and (is_tagged or max(steps) > 1.1 * min(steps)))
