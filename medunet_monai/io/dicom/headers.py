"""Reads from a DICOM header the few facts that sort its images into series and place them."""

import math
import re
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pydicom
from pydicom.dataset import Dataset, FileDataset
from pydicom.multival import MultiValue
from pydicom.uid import UID

from medunet_monai.io.dicom.kinds import kind_in_type
from medunet_monai.io.refusals import check_shape

MAX_FRAMES = 100_000
_NOT_SCANS = {"SR", "PR", "KO", "DOC", "SEG", "REG", "RTSTRUCT", "RTPLAN", "RTDOSE", "RTRECORD"}
_MODALITIES = {"CT", "MR", "PT", "NM", "US", "CR", "DX", "MG", "XA", "RF", "OP", "OPT", "IVUS", "IVOCT"}
_LOCALIZER_WORDS = re.compile(r"locali[sz]er|scout|survey|topogram|3.?pl(ane)?.?loc", re.IGNORECASE)
# What can differ between images at one position, most telling first: (word for the case's name, keywords).
VARIANTS = (
    ("echo", ("EchoNumbers",)),
    ("echo", ("EffectiveEchoTime", "EchoTime")),
    ("type", ("FrameType", "ImageType")),
    ("phase", ("TemporalPositionIndex", "TemporalPositionIdentifier")),
    ("b", ("DiffusionBValue",)),
    ("stack", ("StackID",)),
    ("acquisition", ("AcquisitionNumber",)),
    ("phase", ("NominalCardiacTriggerDelayTime", "TriggerTime")),
    ("phase", ("InversionTime",)),
    ("phase", ("AcquisitionTime",)),
)
_FUNCTIONAL_GROUPS = (
    "PlanePositionSequence",
    "PlaneOrientationSequence",
    "PixelMeasuresSequence",
    "PixelValueTransformationSequence",
    "FrameContentSequence",
    "MREchoSequence",
    "MRDiffusionSequence",
    "MRImageFrameTypeSequence",
    "CTImageFrameTypeSequence",
    "CardiacSynchronizationSequence",
)

# pydicom warns of every value that bends the standard, and quotes it. A filter around each read is not thread-safe.
warnings.filterwarnings("ignore", module="pydicom")


@dataclass(frozen=True, kw_only=True, slots=True, eq=False)
class Slice:
    """One image: a classic file, or one frame of a multi-frame file."""

    path: Path
    frame: int
    series: tuple[str, ...]  # equal for the images of one series; never shown
    series_number: int | None
    instance_uid: str
    instance_number: int | None
    modality: str | None
    shape: tuple[int, int]  # rows, columns
    position: tuple[float, ...]  # LPS; this and the next two are empty where the header lacks them
    orientation: tuple[float, ...]
    pixel_spacing: tuple[float, ...]  # between rows, between columns
    thickness: float
    rescale: tuple[float, float]  # slope, intercept
    variants: tuple[tuple[float | str, ...], ...]  # one for each of VARIANTS
    named_as_localizer: bool
    description: str
    sequence: str
    kind: str
    frame_uid: str
    time: str
    time_point: int | None
    problem: str | None  # why it cannot be read as a slice


class NotAScanError(Exception):
    """A sound DICOM file that is no scan. The message says what it is."""


class DamagedError(Exception):
    """A DICOM image whose header cannot be read through."""

    def __init__(self, series_uid: str = "") -> None:
        self.series_uid = series_uid


def read_dataset(path: Path, *, pixels: bool = False) -> FileDataset:
    """Large values stay on disk until they are used. `force` admits old files, which have no preamble."""
    return pydicom.dcmread(path, stop_before_pixels=not pixels, defer_size=2**16 if pixels else None, force=True)


def read_slices(path: Path) -> list[Slice]:
    """Raises NotAScanError, DamagedError, InputError past the size limit, or PermissionError."""
    series_uid = ""
    try:
        dataset = read_dataset(path)
        series_uid = str(dataset.get("SeriesInstanceUID") or "")
        _check_is_scan(dataset)
        shape = (int(dataset.Rows), int(dataset.Columns))
        frames = int(dataset.get("NumberOfFrames") or 1)
        if min(shape) < 1 or not 1 <= frames <= MAX_FRAMES:
            raise ValueError("impossible size")
        slices = _slices(dataset, path, shape, frames)
    except (NotAScanError, PermissionError, FileNotFoundError):
        raise
    except Exception as error:
        raise DamagedError(series_uid) from error
    check_shape(path, (*shape, frames))
    return slices


def _check_is_scan(dataset: Dataset) -> None:
    sop_class = UID(str(dataset.file_meta.get("MediaStorageSOPClassUID") or dataset.get("SOPClassUID") or ""))
    if sop_class.keyword == "MediaStorageDirectoryStorage":
        raise NotAScanError("a DICOMDIR index")
    if (modality := str(dataset.get("Modality"))) in _NOT_SCANS:
        raise NotAScanError(f"a DICOM {modality} object, not a scan")
    is_other_object = sop_class.type == "SOP Class" and "Image" not in sop_class.name
    is_vendor_object = sop_class.is_private and "Rows" not in dataset and "SeriesInstanceUID" in dataset
    if is_other_object or is_vendor_object:
        raise NotAScanError("a DICOM object that holds no image")
    if "LOCALIZER" in _values(dataset.get("ImageType")):
        raise NotAScanError("a localizer")
    is_placed = "ImagePositionPatient" in dataset or "PerFrameFunctionalGroupsSequence" in dataset
    if "Secondary Capture" in sop_class.name and (not is_placed or dataset.get("SamplesPerPixel") == 3):
        raise NotAScanError("a screen capture or report page")


def _slices(dataset: Dataset, path: Path, shape: tuple[int, int], frames: int) -> list[Slice]:
    per_frame = dataset.get("PerFrameFunctionalGroupsSequence") or []
    shared = [item for groups in dataset.get("SharedFunctionalGroupsSequence") or [] for item in _items(groups)]
    problem = None
    if {"MOSAIC", "GRID", "VFRAME"} & set(_values(dataset.get("ImageType"))):
        problem = "is a vendor mosaic, with many slices tiled in one image. Convert the series with dcm2niix."
    elif dataset.get("SamplesPerPixel", 1) != 1 or dataset.get("PhotometricInterpretation") == "PALETTE COLOR":
        problem = "is a colour image. Export the original grey series, or save it as PNG."
    elif "ModalityLUTSequence" in dataset:
        problem = "maps its values through a modality look-up table. Convert the series to NIfTI."
    elif (frames > 1 or per_frame) and len(per_frame) != frames:
        problem = "has frames with no position tags of their own. Convert it with dcm2niix."
    identity = ("SeriesInstanceUID", "StudyInstanceUID", "SeriesNumber", "PatientID")
    common: dict[str, Any] = {
        "path": path,
        "shape": shape,
        "series": tuple(str(_value([dataset], keyword) or "") for keyword in identity),
        "series_number": _whole_number(_value([dataset], "SeriesNumber")),
        "instance_uid": str(dataset.get("SOPInstanceUID") or ""),
        "instance_number": _whole_number(_value([dataset], "InstanceNumber")),
        "modality": modality if (modality := str(dataset.get("Modality"))) in _MODALITIES else None,
        "named_as_localizer": bool(_LOCALIZER_WORDS.search(str(_value([dataset], "SeriesDescription")))),
        "problem": problem,
        "description": str(_value([dataset], "SeriesDescription") or ""),
        "sequence": str(_value([dataset], "SequenceName", "PulseSequenceName") or ""),
        "frame_uid": str(_value([dataset], "FrameOfReferenceUID") or ""),
    }
    if problem or not per_frame:
        return [_slice([*shared, dataset], 0, common)]
    return [_slice([*_items(groups), *shared, dataset], frame, common) for frame, groups in enumerate(per_frame)]


def _slice(places: list[Dataset], frame: int, common: dict[str, Any]) -> Slice:
    # Not through _value: a scaling that cannot be read must not pass for none.
    slope, intercept = (
        next((float(value) for place in places if (value := place.get(keyword)) not in (None, "")), default)
        for keyword, default in (("RescaleSlope", 1.0), ("RescaleIntercept", 0.0))
    )
    if not math.isfinite(slope + intercept):
        raise ValueError("scaling is not finite")
    thickness = _numbers(_value(places, "SpacingBetweenSlices", "SliceThickness"), 1)
    return Slice(
        frame=frame,
        position=_numbers(_value(places, "ImagePositionPatient"), 3),
        orientation=_numbers(_value(places, "ImageOrientationPatient"), 6),
        pixel_spacing=_numbers(_value(places, "PixelSpacing"), 2),
        thickness=abs(sum(thickness)) or 1.0,
        rescale=(slope or 1.0, intercept),
        variants=tuple(_sortable(_value(places, *keywords)) for _, keywords in VARIANTS),
        kind=kind_in_type(tuple(map(str, _values(_value(places, "FrameType", "ImageType"))))),
        time=str(_value(places, "AcquisitionTime") or ""),
        time_point=_whole_number(_value(places, "TemporalPositionIndex", "TemporalPositionIdentifier")),
        **common,
    )


def _items(groups: Dataset) -> list[Dataset]:
    return [sequence[0] for keyword in _FUNCTIONAL_GROUPS if (sequence := groups.get(keyword))]


def _value(places: list[Dataset], *keywords: str) -> Any:
    """The first value found. One that cannot be parsed counts as absent: anonymisers write text into number fields."""
    for keyword in keywords:
        for place in places:
            try:
                if keyword in place and (value := place[keyword].value) not in (None, ""):
                    return value
            except (ValueError, OverflowError):
                continue
    return None


def _values(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, MultiValue | list) else [value]


def _numbers(value: Any, count: int) -> tuple[float, ...]:
    try:
        numbers = tuple(float(item) for item in _values(value))
    except (ValueError, TypeError):
        return ()
    return numbers if len(numbers) == count and all(abs(number) < 1e12 for number in numbers) else ()


def _whole_number(value: Any) -> int | None:
    return next((int(number) for number in _numbers(value, 1)), None)


def _sortable(value: Any) -> tuple[float | str, ...]:
    """A key that orders numbers as numbers, and that can be compared with any other such key."""
    number = _numbers(value, 1)
    return (0, *number) if number else (1, *map(str, _values(value)))
