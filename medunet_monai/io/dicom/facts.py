"""What a case's headers say about it: the facts that every search gathers, and any tag that a user names."""

import hashlib
import re
from collections.abc import Sequence
from difflib import get_close_matches
from functools import cache

import numpy as np
from pydicom.datadict import dictionary_VR, keyword_dict
from pydicom.dataset import Dataset
from pydicom.multival import MultiValue

from medunet_monai.errors import OptionError
from medunet_monai.io.dicom.headers import Slice, read_dataset
from medunet_monai.io.dicom.kinds import split_description
from medunet_monai.io.refusals import one_line, refusing
from medunet_monai.scan import Format, SeriesFacts, Source

_TAG_NUMBER = re.compile(r"\(?([0-9a-f]{4})[,|:]? ?([0-9a-f]{4})\)?", re.IGNORECASE)
_LONGEST_TEXT = 1024


def series_facts(slices: list[Slice], affine: np.ndarray) -> SeriesFacts:
    """The facts of one volume, from its slices in order."""
    first = slices[0]
    series_uid, study_uid, _, patient = first.series
    described_kind, protocol = split_description(first.description)
    kinds = {image.kind for image in slices}
    # Pre- and post-contrast acquisitions share a grid. The time tells them apart, unless an anonymiser removed it.
    acquisition = (min(image.time for image in slices) or protocol, first.time_point)
    grid = (first.shape, len(slices), (affine.round(2) + 0.0).tolist())
    return SeriesFacts(
        number=first.series_number,
        description=one_line(first.description)[:_LONGEST_TEXT],
        sequence=one_line(first.sequence)[:_LONGEST_TEXT],
        modality=first.modality,
        kind=(first.kind if len(kinds) == 1 else "") or described_kind,
        series_key=_key(series_uid, study_uid, patient),
        study_key=_key(study_uid, patient),
        frame_key=_key(first.frame_uid, study_uid, patient),
        dixon_key=_key(study_uid or series_uid, patient, first.frame_uid, grid, acquisition),
    )


def _key(uid: str, *details: object) -> str:
    return hashlib.sha256(repr((uid, *details)).encode()).hexdigest()[:16] if uid else ""


def tag_number(name: str) -> int:
    """The tag for a keyword in any letter case, such as PatientID, or for a number, such as 0010,0020."""
    if digits := _TAG_NUMBER.fullmatch(name.strip()):
        return int(digits[1] + digits[2], 16)
    if (tag := _keywords().get(re.sub(r"[\s_]", "", name).lower())) is None:
        hint = "".join(f" Did you mean {keyword}?" for keyword in get_close_matches(name, keyword_dict, n=1))
        raise OptionError(one_line(f"{name!r} is no DICOM keyword, such as PatientID, or tag, such as 00100020.{hint}"))
    if dictionary_VR(tag)[:2] in ("SQ", "OB", "OW", "OF", "OD"):
        raise OptionError(f"{name} holds a sequence or binary data, which fits no column. Name a tag with a value.")
    return tag


@cache
def _keywords() -> dict[str, int]:
    return {keyword.lower(): tag for keyword, tag in keyword_dict.items() if keyword}


def read_tags(source: Source, names: Sequence[str]) -> dict[str, str]:
    """Each named tag of the case's first slice, as one line of text. It is empty if absent, and for other formats."""
    tags = {name: tag_number(name) for name in names}
    if source.format is not Format.DICOM or not tags:
        return dict.fromkeys(tags, "")
    file, frame = source.slices[0] if source.slices else (0, 0)
    with refusing(source.files[file], "a DICOM image"):
        dataset = read_dataset(source.files[file])
        groups = [
            *dataset.get("PerFrameFunctionalGroupsSequence", [])[frame : frame + 1],
            *dataset.get("SharedFunctionalGroupsSequence", []),
        ]
        places = [dataset, *(item for group in groups for part in group if part.VR == "SQ" for item in part.value)]
        return {name: _text(places, tag) for name, tag in tags.items()}


def _text(places: list[Dataset], tag: int) -> str:
    for place in places:
        try:
            element = place[tag]
        except (KeyError, ValueError):
            continue
        if element.VR == "SQ" or element.is_empty:
            continue
        values = element.value if isinstance(element.value, MultiValue | list) else [element.value]
        text = "\\".join(value.decode("latin-1") if isinstance(value, bytes) else str(value) for value in values)
        return one_line(text).strip()[:_LONGEST_TEXT]
    return ""
