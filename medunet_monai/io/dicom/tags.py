"""Reads the values of a DICOM header as plain text and numbers.

pydicom finds the elements. Its own conversion of their values is several times slower, raises on the text that
anonymisers write into number fields, and warns of every value that bends the standard by quoting it.
"""

import struct
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from pydicom.charset import decode_bytes
from pydicom.datadict import dictionary_has_tag, dictionary_VR, keyword_dict
from pydicom.dataset import Dataset
from pydicom.multival import MultiValue
from pydicom.valuerep import PN_DELIMS, TEXT_VR_DELIMS

_BINARY = {"US": "H", "SS": "h", "UL": "I", "SL": "i", "FL": "f", "FD": "d"}
_LONGEST_VALUE = 2**12  # bytes
_ESCAPE = 0x1B  # switches between character sets
PRIVATE_BLOCKS = range(0x10, 0x20)


class Tags:
    """One data set or sequence item. A value that it lacks is looked up in `fallbacks`."""

    def __init__(self, dataset: Dataset, fallbacks: Sequence["Tags"] = ()) -> None:
        self._dataset = dataset
        encodings = dataset.original_character_set or "iso8859"
        self._encodings = (encodings,) if isinstance(encodings, str) else tuple(encodings)
        self._elements: dict[int, Any] = {}
        for fallback in reversed(fallbacks):
            self._elements |= fallback._elements
        self._elements |= {int(tag): part for tag, part in dataset.items() if part.value or tag not in self._elements}

    def __contains__(self, keyword: str) -> bool:
        return keyword_dict[keyword] in self._elements

    def values(self, *keywords: str) -> tuple[str, ...]:
        """The values of the first of these tags that has any."""
        for keyword in keywords:
            if values := self.at(keyword_dict[keyword]):
                return values
        return ()

    def text(self, *keywords: str) -> str:
        return "\\".join(self.values(*keywords))

    def numbers(self, *keywords: str, count: int) -> tuple[float, ...]:
        """Exactly `count` finite numbers, or none."""
        numbers = as_numbers(self.values(*keywords))
        return numbers if len(numbers) == count else ()

    def number(self, *keywords: str) -> float | None:
        return next(iter(as_numbers(self.values(*keywords))), None)

    def whole_number(self, *keywords: str) -> int | None:
        return None if (number := self.number(*keywords)) is None else int(number)

    def private(self, group: int, creator: str, element: int, vr: str) -> tuple[str, ...]:
        """A vendor's tag, in whichever block of the group its creator has reserved."""
        for block in PRIVATE_BLOCKS:
            if (tag := group << 16 | block << 8 | element) in self._elements:
                # Anonymisers that keep a private value sometimes drop the name of its creator.
                stated, maker = "".join(self.at(group << 16 | block)), self.text("Manufacturer")
                if stated.upper() == creator.upper() or (not stated and maker[:2].upper() == creator[:2].upper()):
                    return self.at(tag, vr)
        return ()

    def at(self, tag: int, vr: str = "LO") -> tuple[str, ...]:
        """`vr` serves where neither the file nor the standard gives the type."""
        if (element := self._elements.get(tag)) is None or element.VR == "SQ" or element.value in (None, b"", ""):
            return ()
        if not element.is_raw:
            return tuple(map(str, element.value if isinstance(element.value, MultiValue) else [element.value]))
        if element.VR not in (None, "UN"):
            vr = element.VR
        elif dictionary_has_tag(tag):
            vr = dictionary_VR(tag)[:2]
        return _decode(element.value[:_LONGEST_VALUE], vr, element.is_little_endian, self._encodings)

    def items(self, keyword: str) -> list["Tags"]:
        """The items of one of this data set's own sequences."""
        tag = keyword_dict[keyword]
        return self._items(tag) if tag in self._elements and tag in self._dataset else []

    def with_groups(self, groups: Sequence["Tags"], keywords: Sequence[str] | None = None) -> "Tags":
        """These tags, overridden by those in an enhanced image's functional groups: all, or the named ones."""
        tags = [keyword_dict[keyword] for keyword in keywords or ()]
        places = [
            item
            for group in groups
            for tag in tags or [tag for tag in group._elements if dictionary_has_tag(tag)]
            if tag in group._elements
            for item in group._items(tag)[:1]
        ]
        merged = Tags(Dataset(), [*places, self])
        merged._encodings = self._encodings
        return merged

    def _items(self, tag: int) -> list["Tags"]:
        element = self._dataset[tag]
        return [Tags(item) for item in element.value] if element.VR == "SQ" else []


@lru_cache(maxsize=1024)  # most values are the same throughout a series, whose slices then share them
def _decode(stored: bytes, vr: str, little_endian: bool, encodings: tuple[str, ...]) -> tuple[str, ...]:
    if code := _BINARY.get(vr):
        layout = struct.Struct(("<" if little_endian else ">") + code)
        return () if len(stored) % layout.size else tuple(str(value) for (value,) in layout.iter_unpack(stored))
    if stored.isascii() and _ESCAPE not in stored:
        text = stored.decode("ascii")
    else:
        text = decode_bytes(stored, encodings, PN_DELIMS if vr == "PN" else TEXT_VR_DELIMS)
    values = tuple(value.strip(" \0") for value in text.split("\\"))
    return values if any(values) else ()


@lru_cache(maxsize=1024)
def as_numbers(values: tuple[str, ...]) -> tuple[float, ...]:
    """None at all if one is not a finite number."""
    try:
        numbers = tuple(map(float, values))
    except ValueError:
        return ()
    return numbers if all(abs(number) < 1e12 for number in numbers) else ()
