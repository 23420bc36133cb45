"""Telling a DICOM SEG or RTSTRUCT from other files, and which images it was drawn on."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pydicom.dataset import Dataset

from medunet_monai.io.dicom.headers import read_dataset
from medunet_monai.io.refusals import refusing

KIND = "a DICOM SEG or RTSTRUCT"


class References(NamedTuple):
    series: frozenset[str]  # Series Instance UIDs
    images: frozenset[str]  # SOP Instance UIDs
    frames_of_reference: frozenset[str]


def label_modality(path: Path) -> str | None:
    """`SEG`, `RTSTRUCT`, or None for any other file."""
    try:
        modality = read_dataset(path).Modality
    except Exception:  # whoever reads it as an image will say what is wrong with it
        return None
    return modality if modality in ("SEG", "RTSTRUCT") else None


def references(path: Path) -> References:
    """What a SEG or RTSTRUCT refers to. Any of the three may be empty."""
    with refusing(path, KIND):
        dataset = read_dataset(path)
        frames = list(dataset.get("ReferencedFrameOfReferenceSequence") or ())
        series = [
            *(dataset.get("ReferencedSeriesSequence") or ()),
            *_within(frames, "RTReferencedStudySequence", "RTReferencedSeriesSequence"),
        ]
        images = [*_within(series, "ReferencedInstanceSequence"), *_within(series, "ContourImageSequence")]
        return References(
            _uids(series, "SeriesInstanceUID"),
            _uids(images, "ReferencedSOPInstanceUID"),
            _uids([dataset, *frames], "FrameOfReferenceUID"),
        )


def identity(files: tuple[Path, ...]) -> References:
    """What a label would refer to, if it was drawn on these image files."""
    keywords = ("SeriesInstanceUID", "SOPInstanceUID", "FrameOfReferenceUID")
    with refusing(files[0], "a DICOM image"):
        headers: list[Dataset] = [read_dataset(file) for file in files]
        return References(*(_uids(headers, keyword) for keyword in keywords))


def _within(items: list[Dataset], keyword: str, *deeper: str) -> Iterator[Dataset]:
    inner = [child for item in items for child in item.get(keyword) or ()]
    return _within(inner, *deeper) if deeper else iter(inner)


def _uids(items: list[Dataset], keyword: str) -> frozenset[str]:
    return frozenset(str(uid) for item in items if (uid := item.get(keyword)))
