"""Classes are names. This is the one place that says when two spellings mean the same class, and which side it has."""

import re
import unicodedata
from collections.abc import Sequence

_WORD = re.compile(r"[^\W\d_]+|\d+")
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_SIDES = {"left": "left", "lt": "left", "l": "left", "right": "right", "rt": "right", "r": "right"}
# Other spellings of an organ, without spaces, as public sets and planning systems have them.
_SYNONYMS = {
    "oesophagus": "esophagus",
    "urinarybladder": "bladder",
    "smallbowel": "smallintestine",
    "postcava": "inferiorvenacava",
    "venacava": "inferiorvenacava",
    "venacavainferior": "inferiorvenacava",
    "kidneys": "kidney",
    "lungs": "lung",
    "ivc": "inferiorvenacava",
    "arota": "aorta",
    "adrenal": "adrenalgland",
    "glndadrenal": "adrenalgland",
    "tumour": "tumor",
}


def _split(name: str) -> tuple[str | None, list[str]]:
    words = _WORD.findall(_CAMEL_HUMP.sub(" ", unicodedata.normalize("NFC", name)).casefold())
    # A letter before a number names a vertebra, as in L1, and no side.
    sided = [
        place
        for place, word in enumerate(words)
        if word in _SIDES and (len(word) > 1 or not "".join(words[place + 1 : place + 2]).isdecimal())
    ]
    if len(sided) != 1:
        return None, words
    return _SIDES[words[sided[0]]], words[: sided[0]] + words[sided[0] + 1 :]


def side_of(name: str) -> str | None:
    """`left` or `right`, for names such as `kidney_left`, `Left Kidney` and `Kidney_L`."""
    return _split(name)[0]


def organ_of(name: str) -> str:
    """The name without its side, in lower case and without spaces: `adrenalgland` for `Left adrenal gland`."""
    organ = "".join(f"#{word}" if word.isdecimal() else word for word in _split(name)[1])
    return _SYNONYMS.get(organ, organ)


def class_key(name: str) -> str:
    """Equal for all spellings of one class."""
    return " ".join(filter(None, (side_of(name), organ_of(name)))) or name.strip()


def match_classes(names: Sequence[str], others: Sequence[str]) -> list[int | None]:
    """For each of `names`, its index among `others`, or None. Both start with the background, whatever its name."""
    by_key = {class_key(name): index for index, name in enumerate(others) if index}
    exactly = {name: index for index, name in enumerate(others) if index}
    return [0, *(exactly.get(name, by_key.get(class_key(name))) for name in names[1:])]
