"""DICOM Segmentations: binary, fractional and label maps.

Each frame is placed by its own position. That needs none of the many other fields that the standard requires, and that
anonymisers and small tools leave out.
"""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from pydicom.dataset import Dataset
from pydicom.pixels import get_decoder, iter_pixels

from medunet_monai.class_names import side_of
from medunet_monai.io.dicom.headers import read_dataset
from medunet_monai.io.geometry import LPS_TO_RAS
from medunet_monai.io.labels.dicom_objects import KIND
from medunet_monai.io.labels.pieces import Piece, placed
from medunet_monai.io.labels.values import distinct, numbered
from medunet_monai.io.refusals import check_shape, refusal, refusing
from medunet_monai.scan import Scan


def seg_names(path: Path) -> list[str]:
    with refusing(path, KIND):
        return list(_names(read_dataset(path)).values())


def seg_pieces(path: Path, scan: Scan, wanted: Callable[[str], bool]) -> Iterator[Piece]:
    with refusing(path, KIND):
        dataset = read_dataset(path, pixels=True)
        names, kind = _names(dataset), dataset.get("SegmentationType")
        least = (int(dataset.get("MaximumFractionalValue") or 255) + 1) // 2 if kind == "FRACTIONAL" else 1
        shared = list(dataset.get("SharedFunctionalGroupsSequence") or ())
        for own, pixels in zip(dataset.PerFrameFunctionalGroupsSequence, _frames(dataset, path), strict=True):
            if not pixels.any():
                continue
            groups, plane = [own, *shared], pixels.T[..., None]
            if kind == "LABELMAP":
                masks = ((names[value], plane == value) for value in distinct(pixels) if value in names)
            else:
                number = _item(groups, "SegmentIdentificationSequence", path).ReferencedSegmentNumber
                masks = ((name, plane >= least) for name in [names[number]])
            affine = _affine(groups, path)
            for name, mask in masks:
                if wanted(name):
                    yield from placed(name, mask, affine, scan, path)


def _names(dataset: Dataset) -> dict[int, str]:
    background = dataset.get("PixelPaddingValue", 0) if dataset.get("SegmentationType") == "LABELMAP" else None
    return {item.SegmentNumber: _name(item) for item in dataset.SegmentSequence if item.SegmentNumber != background}


def _name(segment: Dataset) -> str:
    """The label, with the side that some tools state only as a code: two segments may both be labelled Kidney."""
    types = list(segment.get("SegmentedPropertyTypeCodeSequence") or ())
    regions = list(segment.get("AnatomicRegionSequence") or ())
    modifiers = [
        *(code for item in types for code in item.get("SegmentedPropertyTypeModifierCodeSequence") or ()),
        *(code for item in regions if not types for code in item.get("AnatomicRegionModifierSequence") or ()),
    ]
    stated = [segment.get("SegmentLabel"), *(item.get("CodeMeaning") for item in types)]
    name = next((str(text).strip() for text in stated if text), numbered(segment.SegmentNumber))
    side = side_of(" ".join(str(code.get("CodeMeaning")) for code in modifiers))
    return f"{side} {name}" if side and not side_of(name) else name


def _frames(dataset: Dataset, path: Path) -> Iterator[np.ndarray]:
    """One at a time: all the frames of a hundred segments would not fit in memory."""
    shape = (int(dataset.Rows), int(dataset.Columns))
    check_shape(path, shape)
    syntax = dataset.file_meta.TransferSyntaxUID
    if dataset.BitsAllocated == 1 and not syntax.is_compressed:
        # Frames follow each other bit by bit, and pydicom's frame reader expects each to start on a byte.
        packed, size = np.frombuffer(dataset.PixelData, np.uint8), shape[0] * shape[1]
        for start in range(0, size * int(dataset.get("NumberOfFrames") or 1), size):
            bits = np.unpackbits(packed[start // 8 : (start + size + 7) // 8], bitorder="little")
            yield bits[start % 8 : start % 8 + size].reshape(shape)
    elif get_decoder(syntax).is_available:
        yield from iter_pixels(dataset, raw=True)
    else:
        raise refusal(path, f"is compressed as {syntax.name}. Install the dicom-seg extra, or export it uncompressed.")


def _item(groups: list[Dataset], keyword: str, path: Path) -> Dataset:
    for group in groups:
        if group.get(keyword):
            return group[keyword][0]
    raise refusal(path, f"has no {keyword}, so its frames cannot be placed. Export it again, or as a label map.")


def _affine(groups: list[Dataset], path: Path) -> np.ndarray:
    directions = np.array(_item(groups, "PlaneOrientationSequence", path).ImageOrientationPatient, float).reshape(2, 3)
    affine = np.diag([0.0, 0.0, 0.0, 1.0])
    affine[:3, :2] = directions.T * np.array(_item(groups, "PixelMeasuresSequence", path).PixelSpacing, float)[::-1]
    affine[:3, 3] = _item(groups, "PlanePositionSequence", path).ImagePositionPatient
    return LPS_TO_RAS @ affine
