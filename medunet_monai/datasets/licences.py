"""Data licences, as the Hugging Face Hub's identifiers, and the terms of what is made from several."""

import re
from collections.abc import Iterable

OTHER = "other"  # terms of the publisher's own
NON_COMMERCIAL = "non-commercial"  # such terms, where they forbid commercial use

_CC0 = "cc0-1.0"
_PERMISSIVE = (_CC0, "mit", "bsd-2-clause", "bsd-3-clause", "apache-2.0")  # from the fewest conditions to the most
_SPELLINGS = {
    r"cc ?(0|zero)( 1( 0)?)?( universal)?( public domain.*)?|creative commons zero.*|.*publicdomain zero.*": _CC0,
    r"(the )?mit( licen[cs]e)?": "mit",
    r"bsd 2( clause)?( licen[cs]e)?": "bsd-2-clause",
    r"bsd 3( clause)?( licen[cs]e)?": "bsd-3-clause",
    r"apache( licen[cs]e)?( version)? ?v?2( 0)?( licen[cs]e)?": "apache-2.0",
    r"(gnu )?gpl ?v?3( 0)?": "gpl-3.0",
}
_CREATIVE_COMMONS = re.compile(r"\b(cc|creative ?commons( org licenses)?) ?(by|attribution)")
_CONDITIONS = {
    "nc": re.compile(
        r"(\b|by)nc(\b|sa|nd|\d)|\b(non?|not for) ?commercial|\b(research|academic|education)[a-z ]* only"
        r"|\bonly for (research|academic|education)|commercial use (is )?(prohibited|forbidden|not)"
    ),
    "nd": re.compile(r"(\b|by|nc)nd(\b|\d)|no ?deriv"),
    "sa": re.compile(r"(\b|by|nc)sa(\b|\d)|share ?alike"),
}


def identifier(text: str | None) -> str | None:
    """`cc-by-nc-4.0` for `CC BY-NC 4.0`, its full name or its address. None where nothing is stated."""
    words = " ".join(re.findall(r"[^\W_]+", (text or "").casefold()))
    if words in ("", "none", "unknown", "n a"):
        return None
    conditions = {condition for condition, pattern in _CONDITIONS.items() if pattern.search(words)}
    if _CREATIVE_COMMONS.search(words):
        version = re.search(r"(?<!\d)([1-4]) ([05])\b", words)
        return _creative_commons(conditions, ".".join(version.groups()) if version else "4.0")
    if "nc" in conditions:
        return NON_COMMERCIAL
    return next((name for pattern, name in _SPELLINGS.items() if re.fullmatch(pattern, words)), OTHER)


def is_non_commercial(licence: str | None) -> bool:
    return licence == NON_COMMERCIAL or "nc" in (licence or "").split("-")


def hub_identifier(licence: str | None) -> str | None:
    """The Hub has no identifier for non-commercial terms in general."""
    return OTHER if licence == NON_COMMERCIAL else licence


def strictest(licences: Iterable[str | None]) -> str | None:
    """The terms that keep every condition of all these. None stands for data that states no licence.

    Such data drops no one else's restriction, and no one else's permission is extended to it.
    """
    given = {identifier(licence) for licence in licences}
    stated = {licence for licence in given if licence}
    restrictive = {name for name in stated if name not in _PERMISSIVE and not re.fullmatch(r"cc-by-[\d.]+", name)}
    if not stated or (None in given and not restrictive):
        return None
    if not (conditional := stated.difference(_PERMISSIVE)):
        return max(stated, key=_PERMISSIVE.index)
    if all(name.startswith("cc-by") for name in conditional):
        parts = [name.split("-") for name in conditional]
        return _creative_commons({word for words in parts for word in words}, max(words[-1] for words in parts))
    if any(map(is_non_commercial, restrictive)):
        return NON_COMMERCIAL
    return restrictive.pop() if len(restrictive) == 1 else OTHER


def _creative_commons(conditions: set[str], version: str) -> str:
    derivatives = [condition for condition in ("nd", "sa") if condition in conditions][:1]
    return "-".join(["cc-by", *conditions & {"nc"}, *derivatives, version])
