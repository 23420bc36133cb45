"""Parts a series that passes through the body more than once: Dixon images, echoes, b-values and time points."""

from itertools import pairwise

import numpy as np

from medunet_monai.io.dicom.grouping import grouped
from medunet_monai.io.dicom.headers import Slice
from medunet_monai.io.dicom.stack import SAME_POSITION_MM, by_position, depths, gaps

Parts = list[tuple[tuple[str, ...], list[Slice]]]  # each with the words for its name

# The fields of a Variant, most telling first, and the word that each gives to a case's name.
_WORDS = {
    "kind": "",
    "echo_number": "echo",
    "b_value": "b",
    "echo_time": "echo",
    "image_type": "type",
    "time_point": "phase",
    "stack": "stack",
    "acquisition": "acquisition",
    "trigger_time": "phase",
    "inversion_time": "phase",
    "time": "phase",
}
_CONTRASTS = ("kind", "echo_number", "b_value")  # images that differ in these never belong together
# These can also change within a volume, as when its odd and even slices are taken in two breath-holds.
_TIMINGS = ("stack", "acquisition", "trigger_time", "inversion_time", "time")
_COMPLEX_PARTS = {"phase_map", "real", "imaginary"}


def split_repeats(slices: list[Slice]) -> Parts:
    """Part parallel slices into passes, where their tags or their numbering allow it."""
    if len(slices) == 1:
        return [((), slices)]
    for field in _WORDS:
        parts = grouped(slices, lambda image, field=field: getattr(image.variant, field))  # type: ignore[misc]
        if len(parts) > 1 and _are_passes(field, parts, slices):
            return [
                ((name, *tags), volume)
                for name, key in zip(_names(field, parts), sorted(parts), strict=True)
                for tags, volume in split_repeats(parts[key])
            ]
    return _split_by_numbering(slices) or [((), slices)]


def _are_passes(field: str, parts: dict[object, list[Slice]], slices: list[Slice]) -> bool:
    """Whether a tag tells passes apart. One that changes along the stack would cut a volume into pieces."""
    positions = len(gaps(slices)) + 1
    if all(2 * (len(gaps(part)) + 1) > positions for part in parts.values()):
        return True
    # From here on, the parts lie at different positions, if only by a hair.
    extent = np.ptp(depths(slices))
    if field in _CONTRASTS:
        return min(map(len, parts.values())) > 1 or extent < 0.75 * slices[0].thickness
    if any(2 * np.ptp(depths(part)) <= extent for part in parts.values()):
        return False
    times = [image.variant.echo_time for image in slices]
    is_timing = field in _TIMINGS or (field == "echo_time" and max(times) < 1.05 * min(times))
    return not (is_timing and interlock(slices))


def interlock(slices: list[Slice]) -> bool:
    """Whether the slices lie on one grid, perhaps with some missing, that is no denser than their headers claim."""
    distances = gaps(slices)
    if not len(distances) or distances.min() < 0.75 * slices[0].thickness:
        return False
    steps = distances / np.median(distances[distances < 1.5 * distances.min()])
    return bool(np.allclose(steps, steps.round(), atol=0.15, rtol=0))


def _names(field: str, parts: dict[object, list[Slice]]) -> list[str]:
    keys = sorted(parts)  # type: ignore[type-var]
    if field == "kind":
        return [str(key) or ("magnitude" if set(keys[1:]) <= _COMPLEX_PARTS else "other") for key in keys]
    if field == "b_value":
        return [f"b{key}" for key in keys]
    # Siemens numbers the time points of a dynamic series as acquisitions.
    starts = {min(image.variant.time for image in part) for part in parts.values()}
    word = "phase" if field == "acquisition" and len(starts) == len(parts) else _WORDS[field]
    return [f"{word}{rank}" for rank in range(1, len(keys) + 1)]


def _split_by_numbering(slices: list[Slice]) -> Parts:
    """Repeats that only their numbering tells apart. That is trusted if it is regular."""

    def number(image: Slice) -> tuple[int, int]:
        return image.instance_number or 0, image.frame

    hair = min(0.1 * gaps(slices).max(initial=0), 0.25 * slices[0].thickness)
    positions = by_position(slices, max(hair, SAME_POSITION_MM))
    if len(positions) == len(slices) or len({len(group) for group in positions}) > 1:
        return []
    if any(image.instance_number is None for image in slices) or len(set(map(number, slices))) < len(slices):
        return []
    repeats = list(zip(*(sorted(group, key=number) for group in positions), strict=True))
    strides = {(number(b)[0] - number(a)[0], b.frame - a.frame) for part in repeats for a, b in pairwise(part)}
    return [((f"phase{rank}",), list(part)) for rank, part in enumerate(repeats, 1)] if len(strides) <= 1 else []
