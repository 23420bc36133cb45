"""Says what an image shows, such as water or fat, from the words that vendors use for it."""

import re
from functools import lru_cache

# Values of ImageType and FrameType after the first two, most telling first. Philips uses the short ones.
_TYPE_WORDS = {
    "fat_fraction": {"FAT_FRACTION", "FAT_FRAC", "FATFRACTION", "FF", "PDFF"},
    "water_fraction": {"WATER_FRACTION", "WATER_FRAC", "WF"},
    "r2_star": {"R2_STAR", "R2_STAR MAP", "R2_STAR_MAP", "R2STAR"},
    "t2_star": {"T2_STAR", "T2_STAR MAP", "T2_STAR_MAP", "T2STAR"},
    "adc": {"ADC", "ADC_MAP", "ADC MAP"},
    "phase_map": {"P", "PHASE", "PHASE MAP"},
    "water": {"WATER", "W"},
    "fat": {"FAT", "F"},
    "in_phase": {"IN_PHASE", "INPHASE", "IP"},
    "opposed_phase": {"OUT_OF_PHASE", "OUT_PHASE", "OPP_PHASE", "OUTPHASE", "OP"},
    "real": {"R", "REAL"},
    "imaginary": {"I", "IMAGINARY"},
}
# In a description, GE puts the kind first and Siemens last. Elsewhere "fat" mostly means that fat is suppressed.
_DESCRIPTION_WORDS = {
    "fat_fraction": "fatfrac|fat.?fraction|ff|pdff",
    "water": "water|w",
    "fat": "fat|f",
    "in_phase": "in.?phase|in|ip",
    "opposed_phase": "(?:out|opp|opposed|out.of).?phase|opp|op",
}
_ANY_WORD = "|".join(f"(?P<{kind}>{words})" for kind, words in _DESCRIPTION_WORDS.items())
_FIRST_WORD = re.compile(rf"^(?:{_ANY_WORD}) ?: ?", re.IGNORECASE)
_LAST_WORD = re.compile(rf"[_ -](?:{_ANY_WORD})$", re.IGNORECASE)
_DIXON = re.compile(r"dixon|flex|ideal|vibe|lava|wfs|wfop", re.IGNORECASE)
_FAT_SHIFT_HZ_PER_TESLA = 3.4 * 42.577  # fat precesses 3.4 ppm slower than water


@lru_cache(maxsize=256)
def kind_in_type(image_type: tuple[str, ...]) -> str:
    """The kind that the values of ImageType state, or an empty string."""
    stated = {value.strip().upper() for value in image_type[2:]}
    return next((kind for kind, words in _TYPE_WORDS.items() if words & stated), "")


def split_description(description: str) -> tuple[str, str]:
    """The kind of Dixon image that a series description states, if any, and the rest of the description."""
    found = _FIRST_WORD.search(description) or (_DIXON.search(description) and _LAST_WORD.search(description))
    if not found:
        return "", description
    return str(found.lastgroup), description[: found.start()] + description[found.end() :]


def kind_of_echo(echo_ms: float, tesla: float) -> str:
    """Whether water and fat are in phase or opposed at a gradient echo, if clearly either."""
    half_turns = 2 * _FAT_SHIFT_HZ_PER_TESLA * tesla * echo_ms / 1000
    if not 0.5 < half_turns < 5.5 or abs(half_turns - round(half_turns)) > 0.4:
        return ""
    return "opposed_phase" if round(half_turns) % 2 else "in_phase"
