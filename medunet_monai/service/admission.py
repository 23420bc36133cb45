"""Decides whether one received file is an image to keep, and under which names."""

import hashlib
import math
import re
import zlib
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

from pydicom.datadict import keyword_dict
from pydicom.errors import InvalidDicomError
from pydicom.uid import DeflatedExplicitVRLittleEndian
from pynetdicom.dsutils import split_dataset

from medunet_monai.errors import InputError
from medunet_monai.io.dicom.headers import NotAScanError, Slice, read_slices
from medunet_monai.io.dicom.kinds import split_description
from medunet_monai.io.dicom.parsing import read_header
from medunet_monai.io.dicom.pixels import check_whole
from medunet_monai.service.options import MEGABYTE

_BITS = ("Rows", "Columns", "NumberOfFrames", "BitsAllocated")
_WANTED = [keyword_dict[keyword] for keyword in ("Modality", *_BITS)]


class Status(IntEnum):
    """The answers to a C-STORE. Only "out of resources" asks the sender to try again."""

    STORED = 0x0000
    NOT_SUPPORTED = 0x0122
    OUT_OF_RESOURCES = 0xA700
    CANNOT_UNDERSTAND = 0xC000
    TOO_LARGE = 0xC001


class RefusedError(Exception):
    """The message goes to the sender and the log. It fits DICOM's 64 characters, and quotes no free text."""

    def __init__(self, status: Status, reason: str) -> None:
        super().__init__(reason)
        self.status = status


@dataclass(frozen=True)
class Image:
    """Names that are safe in a path and in a log, whatever the header holds."""

    series: str
    file_name: str


def digest(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:24]


def check_size(size: float, limit: float) -> None:
    if size > limit:
        raise RefusedError(Status.TOO_LARGE, f"it is past the size limit of {limit / MEGABYTE:g} MB")


def admit(path: Path, *, modalities: Collection[str], max_bytes: float) -> Image:
    """Raises RefusedError, or NotAScanError for a sound object of a wanted modality, such as a localizer."""
    try:
        check_size(_inflated_size(path, max_bytes), max_bytes)
        tags = read_header(path, _WANTED).tags
        modality = tags.text("Modality")
        if modalities and modality not in (*modalities, "OT") and re.fullmatch(r"[A-Z]{2,8}", modality):
            raise RefusedError(Status.NOT_SUPPORTED, f"it is {modality}, and this node takes {', '.join(modalities)}")
        check_size(math.prod(tags.number(keyword) or 1 for keyword in _BITS) / 8, max_bytes)
        first = read_slices(path)[0]
        if not first.problem:  # the job says why such a series is passed over
            check_whole(path)
    except (RefusedError, NotAScanError, OSError):
        raise
    except MemoryError as error:
        raise RefusedError(Status.OUT_OF_RESOURCES, "the node is out of memory") from error
    except InputError as error:
        reason = str(error).removeprefix(f"{path}: ").split(". ")[0].rstrip(".")
        raise RefusedError(Status.CANNOT_UNDERSTAND, reason if reason.startswith("its ") else f"it {reason}") from error
    except Exception as error:  # a parser's own words can quote the header
        raise RefusedError(Status.CANNOT_UNDERSTAND, "it is truncated or damaged") from error
    return _named(first)


def _named(image: Slice) -> Image:
    uid, together = image.series.uid, tuple(image.series)
    # Water and fat mostly come as two series, and the fat fraction needs both in one job.
    if image.series.study_uid and (image.variant.kind or split_description(image.description)[0]) in ("water", "fat"):
        uid, together = image.series.study_uid, (image.series.study_uid, image.series.patient, image.frame_uid)
    label = uid if re.fullmatch(r"[0-9][0-9.]{0,63}", uid) else "series"
    # Not the UID alone, which some anonymisers give to every image of a series.
    identity = digest(image.instance_uid, image.instance_number, image.position, *image.variant)
    return Image(f"{label}-{digest(*together)[:10]}", f"{digest(*image.series)[:10]}-{identity}.dcm")


def of_same_series(file_names: Iterable[str], others: Iterable[str]) -> set[str]:
    """The file names that share a series with one of the others."""
    series = {name.partition("-")[0] for name in others}
    return {name for name in file_names if name.partition("-")[0] in series}


def _inflated_size(path: Path, limit: float) -> int:
    """Of a deflated object, as far as the limit; 0 for any other. pydicom would inflate it whole into memory."""
    size, inflater = 0, zlib.decompressobj(-zlib.MAX_WBITS)
    with suppress(InvalidDicomError), path.open("rb") as file:
        meta, start = split_dataset(path)
        file.seek(start)
        if meta.get("TransferSyntaxUID") == DeflatedExplicitVRLittleEndian:
            while size <= limit and not inflater.eof and (piece := file.read(2**12)):
                size += len(inflater.decompress(piece))
    return size
