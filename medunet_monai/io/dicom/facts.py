"""What a case's headers say about it: the facts that every search gathers, and any tag that a user names."""

import hashlib
import re
from collections.abc import Sequence
from difflib import get_close_matches
from functools import cache

import numpy as np
from pydicom.datadict import dictionary_VR, keyword_dict

from medunet_monai.errors import OptionError
from medunet_monai.io.dicom.headers import Slice
from medunet_monai.io.dicom.kinds import split_description
from medunet_monai.io.dicom.parsing import read_header
from medunet_monai.io.refusals import one_line, refusing
from medunet_monai.scan import Format, SeriesFacts, Source

_TAG_NUMBER = re.compile(r"\(?([0-9a-f]{4})[,|:]? ?([0-9a-f]{4})\)?", re.IGNORECASE)
_TIME_POINT = re.compile(r"(phase|acquisition)\d+")
_LONGEST_TEXT = 1024


def series_facts(slices: list[Slice], affine: np.ndarray, tags: tuple[str, ...], part: int) -> SeriesFacts:
    """The facts of one volume, from its slices in order and the words that tell it from the rest of its series."""
    first, series = slices[0], slices[0].series
    described_kind, protocol = split_description(first.description)
    # Pre- and post-contrast acquisitions share a grid. The time tells them apart, unless an anonymiser removed it.
    when = min(image.variant.time for image in slices) or protocol
    time_point = [tag for tag in tags if _TIME_POINT.fullmatch(tag)] or first.variant.time_point
    grid = (first.shape, len(slices), (affine.round(2) + 0.0).tolist())
    return SeriesFacts(
        number=series.number,
        part=part,
        description=one_line(first.description)[:_LONGEST_TEXT],
        sequence=one_line(first.sequence)[:_LONGEST_TEXT],
        modality=first.modality,
        kind=_stated_kind(slices, tags) or (described_kind if first.modality == "MR" else "") or first.echo_kind,
        series_key=_key(series.uid, series.study_uid, series.patient),
        study_key=_key(series.study_uid, series.patient),
        frame_key=_key(first.frame_uid, series.study_uid, series.patient),
        dixon_key=_key(series.study_uid or series.uid, series.patient, first.frame_uid, grid, when, time_point),
    )


def _stated_kind(slices: list[Slice], tags: tuple[str, ...]) -> str:
    variant = slices[0].variant
    if any((image.variant.kind, image.variant.b_value) != (variant.kind, variant.b_value) for image in slices):
        return ""
    is_diffusion = variant.b_value > 0 or "b0" in tags or "DIFFUSION" in variant.image_type
    return variant.kind or (f"b{variant.b_value}" if is_diffusion else "")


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
        own = read_header(source.files[file]).tags
        per_frame = own.items("PerFrameFunctionalGroupsSequence")[frame : frame + 1]
        grouped = own.with_groups([*per_frame, *own.items("SharedFunctionalGroupsSequence")])
        values = {name: own.at(tag) or grouped.at(tag) for name, tag in tags.items()}
    return {name: one_line("\\".join(value)).strip()[:_LONGEST_TEXT] for name, value in values.items()}
