"""Working out the classes of a set that does not declare them, from the values in its masks."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from medunet_monai.datasets.coding import MAX_CLASSES, WHITES, Coding, look_like_indices
from medunet_monai.datasets.progress import progress
from medunet_monai.errors import DatasetError, MedunetError
from medunet_monai.io.labels.values import COLOUR, distinct, is_picture, mask_values, palette_numbers, spelled
from medunet_monai.io.masks import read_mask

_WHITE = 255


def survey_masks(paths: Iterable[Path], class_names: Sequence[str] = ()) -> Coding:
    """The coding that these masks use. Unreadable masks and blended edges are left for `decode` to refuse."""
    found: set[int] = set()
    solid: set[int] = set()
    palette: set[tuple[int, int]] = set()
    most_in_one, pictures = 0, False
    for path in progress(list(dict.fromkeys(paths)), "Finding the classes"):
        with suppress(MedunetError):
            mask = read_mask(path)
            values = mask_values(mask, path)
            present = set(distinct(values))
            found |= present
            pictures |= is_picture(mask)
            palette |= palette_numbers(mask, values).items()
            if not present <= solid:
                solid |= _solid_values(values) if is_picture(mask) else present
            most_in_one = max(most_in_one, len(present - {0}))
    coding = _palette_coding(found, palette) or _coding(found, solid, most_in_one, pictures=pictures)
    if not class_names:
        return coding
    if len(class_names) != len(coding.class_names):
        raise DatasetError(
            f"dataset.json names {len(class_names)} classes, but the masks hold {len(coding.class_names)}, background "
            'included. Give each name its value: "labels": {"background": 0, "liver": 1}.'
        )
    return Coding(tuple(class_names), coding.index_of, coding.any_foreground)


def _palette_coding(found: set[int], palette: set[tuple[int, int]]) -> Coding | None:
    """Where all masks share one palette of colours, its numbers are the classes, as labelling programs write them."""
    numbers = dict(palette)
    shared = found == set(numbers) and len(palette) == len(numbers) == len(set(numbers.values()))
    if not (shared and len(found) > 2 and max(found) >= COLOUR and look_like_indices(numbers.values())):
        return None
    return Coding(numbered_classes(max(numbers.values()) + 1), numbers)


def numbered_classes(count: int) -> tuple[str, ...]:
    return ("background", *(f"class {index}" for index in range(1, count)))


def _coding(found: set[int], solid: set[int], most_in_one: int, *, pictures: bool) -> Coding:
    foreground = found - {0}
    others = foreground - WHITES
    # Ones beside a single colour are no pair of classes: they are masks saved by two programs.
    mixed = 1 in foreground and len(others) == 1 and min(others) >= COLOUR
    if most_in_one <= 1 and (not others or mixed or (len(foreground) == 1 and not look_like_indices(found))):
        return Coding.binary("foreground")
    if {_WHITE - 1, _WHITE} <= found and pictures:  # no one numbers classes so: these were blurred or once JPEG
        found = {0, _WHITE}
    elif not look_like_indices(found):
        found = solid | ({0} & found)
    if len(found) < 2 and not look_like_indices({0} | found):
        return Coding.binary("foreground")
    if len(found) > MAX_CLASSES:
        raise DatasetError(f"The masks hold {len(found)} different values. Are the images and masks swapped?")
    if look_like_indices({0} | found):
        return Coding.named({value: f"class {value}" if value else "background" for value in {0, 1} | found})
    on_white = 0 not in found and _WHITE in found and max(found) >= COLOUR
    background = _WHITE if on_white else min(found)
    names = {value: f"{'colour' if value >= COLOUR else 'value'} {spelled(value)}" for value in sorted(found)}
    del names[background]
    return Coding.named({background: "background"} | (dict.fromkeys(names, "foreground") if len(names) == 1 else names))


def _solid_values(values: np.ndarray) -> set[int]:
    """Values that fill a 2×2 block somewhere. The shades along a smoothed or resized edge seldom do."""
    corner = values[:-1, :-1]
    filled = (corner == values[1:, :-1]) & (corner == values[:-1, 1:]) & (corner == values[1:, 1:])
    return set(distinct(corner[filled]))
