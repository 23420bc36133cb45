"""Reads from a DICOM header the few facts that sort its images into series, place them and decode them."""

import io
import math
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import pydicom
from pydicom.datadict import keyword_dict
from pydicom.dataset import FileDataset
from pydicom.uid import UID

from medunet_monai.io.archives import archive_of, file_stamp, open_file
from medunet_monai.io.dicom.kinds import kind_of_echo
from medunet_monai.io.dicom.parsing import Header, PixelElement, read_header
from medunet_monai.io.dicom.tags import Tags
from medunet_monai.io.dicom.variants import VARIANT_KEYWORDS, VARIANT_PRIVATE_TAGS, Variant, read_variant
from medunet_monai.io.refusals import check_shape

MAX_FRAMES = 100_000
_MAX_SPARE_BYTES = 2**26  # beyond twice the size of its pixels; a zip file can hide gigabytes behind each slice
_NOT_SCANS = {"SR", "PR", "KO", "DOC", "SEG", "REG", "RTSTRUCT", "RTPLAN", "RTDOSE", "RTRECORD"}
_MODALITIES = {"CT", "MR", "PT", "NM", "US", "CR", "DX", "MG", "XA", "RF", "OP", "OPT", "IVUS", "IVOCT"}
_FUNCTIONAL_GROUPS = (
    *("PlanePositionSequence", "PlaneOrientationSequence", "PixelMeasuresSequence", "FrameContentSequence"),
    *("PixelValueTransformationSequence", "MREchoSequence", "MRDiffusionSequence", "MRImageFrameTypeSequence"),
    *("CTImageFrameTypeSequence", "CardiacSynchronizationSequence"),
)
# Every other tag is passed over.
_KEYWORDS = (
    *("SOPClassUID", "SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID", "FrameOfReferenceUID", "PatientID"),
    *("Modality", "SeriesNumber", "InstanceNumber", "SeriesDescription", "PulseSequenceName", "ScanningSequence"),
    *("EchoTrainLength", "MagneticFieldStrength", "ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing"),
    *("SpacingBetweenSlices", "SliceThickness", "Rows", "Columns", "NumberOfFrames", "SamplesPerPixel"),
    *("PhotometricInterpretation", "BitsAllocated", "BitsStored", "PixelRepresentation", "LossyImageCompression"),
    *("RescaleSlope", "RescaleIntercept", "ModalityLUTSequence"),
    *("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence", *VARIANT_KEYWORDS),
)
_WANTED = [*(keyword_dict[keyword] for keyword in _KEYWORDS), *VARIANT_PRIVATE_TAGS]


class SeriesId(NamedTuple):
    """Equal for the images of one series, and never shown. Anonymisers can give several series one UID."""

    uid: str
    study_uid: str
    number: int | None
    patient: str


@dataclass(frozen=True, kw_only=True, slots=True)
class Storage:
    """How a file holds its pixels."""

    stamp: tuple[int, int]  # of the file when its header was parsed; the first is its size
    element: PixelElement
    syntax: str  # empty where the file states none
    deflated: bool
    frames: int
    bits_allocated: int
    bits_stored: int
    signed: bool
    monochrome1: bool
    lossy: bool


@dataclass(frozen=True, kw_only=True, slots=True, eq=False, repr=False)
class Slice:
    """One image: a classic file, or one frame of a multi-frame file."""

    path: Path
    frame: int
    series: SeriesId
    frame_uid: str
    instance_uid: str
    instance_number: int | None
    modality: str | None
    description: str
    sequence: str
    echo_kind: str  # in_phase or opposed_phase, for one of a pair of gradient echoes
    variant: Variant
    shape: tuple[int, int]  # rows, columns
    position: tuple[float, ...]  # LPS; this and the next two are empty where the header lacks them
    orientation: tuple[float, ...]
    pixel_spacing: tuple[float, ...]  # between rows, between columns
    thickness: float  # the distance to the next slice that the header claims
    rescale: tuple[float, float]  # slope, intercept
    storage: Storage
    problem: str | None  # why it cannot be read as a slice


class NotAScanError(Exception):
    """A sound DICOM file that is no scan. The message says what it is."""


class DamagedError(Exception):
    """A DICOM image whose header cannot be read through."""

    def __init__(self, series_uid: str = "") -> None:
        self.series_uid = series_uid


def read_dataset(path: Path, *, pixels: bool = False) -> FileDataset:
    """All of a file, as pydicom gives it. `force` admits old files, which have no preamble."""
    if archive_of(path) is None:
        return pydicom.dcmread(path, stop_before_pixels=not pixels, defer_size=2**16 if pixels else None, force=True)
    with open_file(path) as file:
        return pydicom.dcmread(io.BytesIO(file.read()), stop_before_pixels=not pixels, force=True)


def read_slices(path: Path) -> list[Slice]:
    """Raises NotAScanError, DamagedError, InputError past the size limit, PermissionError or FileNotFoundError."""
    series_uid = ""
    try:
        stamp = file_stamp(path)
        header = read_header(path, _WANTED)
        series_uid = header.tags.text("SeriesInstanceUID")
        _check_is_scan(header)
        slices = _slices(header.tags, path, _storage(header, stamp))
    except (NotAScanError, PermissionError, FileNotFoundError):
        raise
    except Exception as error:
        raise DamagedError(series_uid) from error
    check_shape(path, (*slices[0].shape, slices[0].storage.frames))
    return slices


def _check_is_scan(header: Header) -> None:
    tags = header.tags
    sop_class = _sop_class(header.meta.text("MediaStorageSOPClassUID") or tags.text("SOPClassUID"))
    if sop_class.keyword == "MediaStorageDirectoryStorage":
        raise NotAScanError("a DICOMDIR index")
    if (modality := tags.text("Modality")) in _NOT_SCANS:
        raise NotAScanError(f"a DICOM {modality} object, not a scan")
    is_other_object = sop_class.type == "SOP Class" and "Image" not in sop_class.name
    is_vendor_object = sop_class.is_private and "Rows" not in tags and "SeriesInstanceUID" in tags
    if is_other_object or is_vendor_object:
        raise NotAScanError("a DICOM object that holds no image")
    if "LOCALIZER" in tags.values("ImageType"):
        raise NotAScanError("a localizer")
    is_placed = "ImagePositionPatient" in tags or "PerFrameFunctionalGroupsSequence" in tags
    if "Secondary Capture" in sop_class.name and (not is_placed or tags.number("SamplesPerPixel") == 3):
        raise NotAScanError("a screen capture or report page")


@lru_cache(maxsize=64)
def _sop_class(text: str) -> UID:
    return UID(text, validation_mode=pydicom.config.IGNORE)


def _storage(header: Header, stamp: tuple[int, int]) -> Storage:
    tags = header.tags
    frames = int(tags.text("NumberOfFrames") or 1) or 1
    if header.pixels is None or not 1 <= frames <= MAX_FRAMES:
        raise ValueError("no pixels, or an impossible number of frames")
    bits = int(tags.text("BitsAllocated"))
    return Storage(
        stamp=stamp,
        element=header.pixels,
        syntax=header.meta.text("TransferSyntaxUID"),
        deflated=header.deflated,
        frames=frames,
        bits_allocated=bits,
        bits_stored=int(tags.text("BitsStored") or bits),
        signed=("0", "1").index(tags.text("PixelRepresentation") or "0") == 1,
        monochrome1=tags.text("PhotometricInterpretation") == "MONOCHROME1",
        lossy=tags.text("LossyImageCompression") == "01",
    )


def _slices(tags: Tags, path: Path, storage: Storage) -> list[Slice]:
    shape = (int(tags.text("Rows")), int(tags.text("Columns")))
    if min(shape) < 1:
        raise ValueError("impossible size")
    per_frame, shared = tags.items("PerFrameFunctionalGroupsSequence"), tags.items("SharedFunctionalGroupsSequence")
    number = tags.whole_number("SeriesNumber")
    common: dict[str, Any] = {
        "path": path,
        "shape": shape,
        "series": SeriesId(
            tags.text("SeriesInstanceUID"), tags.text("StudyInstanceUID"), number, tags.text("PatientID")
        ),
        "frame_uid": tags.text("FrameOfReferenceUID"),
        "instance_uid": tags.text("SOPInstanceUID"),
        "instance_number": tags.whole_number("InstanceNumber"),
        "modality": modality if (modality := tags.text("Modality")) in _MODALITIES else None,
        "description": tags.text("SeriesDescription"),
        "sequence": tags.text("SequenceName", "PulseSequenceName", "ScanningSequence"),
        "storage": storage,
        "problem": _problem(tags, shape, storage, len(per_frame)),
    }
    if shared:
        tags = tags.with_groups(shared, _FUNCTIONAL_GROUPS)
    if common["problem"] or not per_frame:
        return [_slice(tags, 0, common)]
    return [_slice(tags.with_groups([own], _FUNCTIONAL_GROUPS), frame, common) for frame, own in enumerate(per_frame)]


def _problem(tags: Tags, shape: tuple[int, int], storage: Storage, placed_frames: int) -> str | None:
    if {"MOSAIC", "GRID", "VFRAME"} & set(tags.values("ImageType")):
        return "is a vendor mosaic, with many slices tiled in one image. Convert the series with dcm2niix."
    if tags.number("SamplesPerPixel") not in (None, 1) or tags.text("PhotometricInterpretation") == "PALETTE COLOR":
        return "is a colour image. Export the original grey series, or save it as PNG."
    if "ModalityLUTSequence" in tags:
        return "maps its values through a modality look-up table. Convert the series to NIfTI."
    if (storage.frames > 1 or placed_frames) and placed_frames != storage.frames:
        return "has frames with no position tags of their own. Convert it with dcm2niix."
    pixel_bytes = math.prod(shape) * storage.frames * storage.bits_allocated // 8
    if storage.stamp[0] > storage.element.offset + 2 * pixel_bytes + _MAX_SPARE_BYTES:
        return "is far larger than the image that its header describes. Export it again."
    return None


def _slice(tags: Tags, frame: int, common: dict[str, Any]) -> Slice:
    # Not through `number`: a scaling that cannot be read must not pass for none.
    slope, intercept = float(tags.text("RescaleSlope") or 1), float(tags.text("RescaleIntercept") or 0)
    if not math.isfinite(slope + intercept):
        raise ValueError("scaling is not finite")
    variant = read_variant(tags, common["modality"])
    is_dual_echo = tags.number("EchoTrainLength") == 2 and tags.values("ScanningSequence") == ("GR",)
    return Slice(
        frame=frame,
        position=tags.numbers("ImagePositionPatient", count=3),
        orientation=tags.numbers("ImageOrientationPatient", count=6),
        pixel_spacing=tags.numbers("PixelSpacing", count=2),
        thickness=abs(tags.number("SpacingBetweenSlices", "SliceThickness") or 1.0),
        rescale=(slope or 1.0, intercept),
        variant=variant,
        echo_kind=kind_of_echo(variant.echo_time, tags.number("MagneticFieldStrength") or 0) if is_dual_echo else "",
        **common,
    )
