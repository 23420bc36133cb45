"""What can differ between the images of one series at one position, read from each vendor's tags."""

import math
import re
from typing import NamedTuple

from medunet_monai.io.dicom.kinds import kind_in_type
from medunet_monai.io.dicom.tags import PRIVATE_BLOCKS, Tags, as_numbers

ABSENT = -math.inf  # a number that sorts first
VARIANT_KEYWORDS = (
    *("ImageType", "EchoNumbers", "EchoTime", "DiffusionBValue", "TemporalPositionIdentifier", "StackID"),
    *("AcquisitionNumber", "TriggerTime", "InversionTime", "AcquisitionTime", "Manufacturer", "SequenceName"),
)
# Group, creator, element and type.
_B_VALUE_TAGS = (
    (0x0019, "SIEMENS MR HEADER", 0x0C, "IS"),
    (0x0043, "GEMS_PARM_01", 0x39, "IS"),
    (0x2001, "Philips Imaging DD 001", 0x03, "FL"),
)
VARIANT_PRIVATE_TAGS = tuple(
    group << 16 | place
    for group, _, element, _ in _B_VALUE_TAGS
    for block in PRIVATE_BLOCKS
    for place in (block, block << 8 | element)
)
_B_IN_SEQUENCE_NAME = re.compile(r"ep_b(\d+)")  # Siemens, which outlasts the removal of private tags
_GE_B_OFFSET = 10**9  # added by some of GE's software


class Variant(NamedTuple):
    kind: str
    echo_number: float
    echo_time: float
    b_value: float
    image_type: tuple[str, ...]
    time_point: float
    stack: float
    acquisition: float
    trigger_time: float
    inversion_time: float
    time: str

    @property
    def contrast(self) -> tuple[object, ...]:
        """What never changes within a volume."""
        return self[:6]


def read_variant(tags: Tags, modality: str | None) -> Variant:
    def number(*keywords: str) -> float:
        return ABSENT if (value := tags.number(*keywords)) is None else value

    image_type = tags.values("FrameType", "ImageType")
    return Variant(
        kind=kind_in_type(image_type) if modality == "MR" else "",
        echo_number=number("EchoNumbers"),
        echo_time=number("EffectiveEchoTime", "EchoTime"),
        b_value=_b_value(tags) if modality == "MR" else 0,
        image_type=image_type,
        time_point=number("TemporalPositionIndex", "TemporalPositionIdentifier"),
        stack=number("StackID"),
        acquisition=number("AcquisitionNumber"),
        trigger_time=number("NominalCardiacTriggerDelayTime", "TriggerTime"),
        inversion_time=number("InversionTime"),
        time=tags.text("FrameAcquisitionDateTime", "AcquisitionTime"),
    )


def _b_value(tags: Tags) -> int:
    """0 where none is stated, as scanners often leave it out for the image without diffusion weighting."""
    stated = tags.values("DiffusionBValue")
    for private_tag in _B_VALUE_TAGS:
        stated = stated or tags.private(*private_tag)
    stated = stated or tuple(_B_IN_SEQUENCE_NAME.findall(tags.text("SequenceName")))
    return round(abs(sum(as_numbers(stated[:1])))) % _GE_B_OFFSET
