"""Writes labels as a DICOM Segmentation that refers to the series they came from."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pydicom import uid
from pydicom.datadict import keyword_dict
from pydicom.dataset import Dataset
from pydicom.valuerep import format_number_as_ds

from medunet_monai.io.anatomy import TISSUE, Code, anatomy_of
from medunet_monai.io.colours import cielab, class_colours
from medunet_monai.io.dicom.derived import PRODUCT, RESEARCH_USE, Derived, Marks, ObjectUids, coded
from medunet_monai.io.dicom.study import item
from medunet_monai.scan import Scan

_ANATOMICAL_STRUCTURE = Code("91723000", "Anatomical Structure")
_SEGMENTATION = Code("113076", "Segmentation", "DCM")
_SOURCE_IMAGE = Code("121322", "Source image for image processing operation", "DCM")
_REPLACED = Code("121360", "Replaced report", "DCM")
_DIMENSIONS = (
    ("ReferencedSegmentNumber", "SegmentIdentificationSequence"),
    ("ImagePositionPatient", "PlanePositionSequence"),
)


def write_dicom_seg(
    labels: np.ndarray, scan: Scan, class_names: Sequence[str], path: Path, marks: Marks | None = None
) -> ObjectUids:
    """Write (1, I, J, K) class indices as one binary segment per class. `class_names` starts with the background."""
    seg = Derived(uid.SegmentationStorage, labels, scan, class_names, path, marks or Marks())
    frames = [(number, index) for number, index, _ in seg.occupied()] or [(1, 0)]  # there must be at least one
    ranks = {index: rank for rank, index in enumerate(sorted({index for _, index in frames}), 1)}
    placements = {index: _placement(seg, index) for index in ranks}
    colours, dimensions_uid = class_colours(len(class_names)), seg.derived_uid("dimensions", seg.uids.instance)
    seg.dataset.update(
        item(
            ImageType=["DERIVED", "PRIMARY"],
            ContentDate=seg.date,
            ContentTime=seg.time,
            ContentLabel="RESEARCH_ONLY",
            ContentDescription=RESEARCH_USE,
            ContentCreatorName="",
            ImageComments=seg.comments,
            SegmentationType="BINARY",
            SegmentsOverlap="NO",
            SegmentSequence=[_segment(seg, number, colours[number]) for number in range(1, len(class_names))],
            ReferencedSeriesSequence=_referenced_series(seg),
            DimensionOrganizationSequence=[item(DimensionOrganizationUID=dimensions_uid)],
            DimensionIndexSequence=[
                item(
                    DimensionOrganizationUID=dimensions_uid,
                    DimensionIndexPointer=keyword_dict[keyword],
                    FunctionalGroupPointer=keyword_dict[group],
                )
                for keyword, group in _DIMENSIONS
            ],
            SharedFunctionalGroupsSequence=[_shared_geometry(seg, scan)],
            PerFrameFunctionalGroupsSequence=[
                item(
                    FrameContentSequence=[item(DimensionIndexValues=[number, ranks[index]])],
                    SegmentIdentificationSequence=[item(ReferencedSegmentNumber=number)],
                    **placements[index],
                )
                for number, index in frames
            ],
        )
    )
    for old in seg.replaced:
        _name_predecessor(seg, old)
    _add_pixels(seg, frames)
    return seg.save(uid.ExplicitVRLittleEndian)


def _segment(seg: Derived, number: int, colour: tuple[int, int, int]) -> Dataset:
    organ, side = anatomy_of(seg.class_names[number])
    lightness, *chroma = cielab(colour)
    return item(
        SegmentNumber=number,
        SegmentLabel=seg.label(number),
        SegmentedPropertyCategoryCodeSequence=coded(TISSUE if organ is TISSUE else _ANATOMICAL_STRUCTURE),
        SegmentedPropertyTypeCodeSequence=coded(organ, side),
        SegmentAlgorithmType=seg.algorithm_type,
        SegmentAlgorithmName=PRODUCT,
        RecommendedDisplayCIELabValue=[round(lightness * 655.35), *(round((part + 128) * 257) for part in chroma)],
    )


def _referenced_series(seg: Derived) -> list[Dataset]:
    return [
        item(
            SeriesInstanceUID=series_uid,
            ReferencedInstanceSequence=[
                seg.reference(image, to_frame=False) for image in {image.path: image for image in images}.values()
            ],
        )
        for series_uid, images in seg.source_series().items()
    ]


def _name_predecessor(seg: Derived, old: ObjectUids) -> None:
    """Both its series and the object itself, so that an archive's rule can hide either."""
    entries = {
        "RelatedSeriesSequence": item(
            StudyInstanceUID=seg.study_uid, SeriesInstanceUID=old.series, PurposeOfReferenceCodeSequence=[]
        ),
        "ReferencedInstanceSequence": old.reference(PurposeOfReferenceCodeSequence=coded(_REPLACED)),
        "ReferencedSeriesSequence": item(SeriesInstanceUID=old.series, ReferencedInstanceSequence=[old.reference()]),
    }
    for keyword, entry in entries.items():
        seg.dataset.setdefault(keyword, []).value.append(entry)


def _shared_geometry(seg: Derived, scan: Scan) -> Dataset:
    first = seg.slices[0]
    step = _decimals([round(scan.voxel_ml * 1000 / scan.spacing[0] / scan.spacing[1], 6)])  # along the normal
    measures = item(PixelSpacing=_decimals(first.pixel_spacing), SliceThickness=step, SpacingBetweenSlices=step)
    orientation = item(ImageOrientationPatient=_decimals(first.orientation))
    return item(PixelMeasuresSequence=[measures], PlaneOrientationSequence=[orientation])


def _placement(seg: Derived, index: int) -> dict[str, list[Dataset]]:
    """The functional groups that tie a frame to a slice."""
    source = seg.reference(seg.slices[index])
    source.update(item(PurposeOfReferenceCodeSequence=coded(_SOURCE_IMAGE), SpatialLocationsPreserved="YES"))
    return {
        "DerivationImageSequence": [item(DerivationCodeSequence=coded(_SEGMENTATION), SourceImageSequence=[source])],
        "PlanePositionSequence": [item(ImagePositionPatient=_decimals(seg.slices[index].position))],
    }


def _decimals(numbers: Sequence[float]) -> list[str]:
    return [format_number_as_ds(float(number)) for number in numbers]


def _add_pixels(seg: Derived, frames: list[tuple[int, int]]) -> None:
    seg.dataset.update(
        item(
            NumberOfFrames=len(frames),
            Rows=seg.planes.shape[1],
            Columns=seg.planes.shape[2],
            SamplesPerPixel=1,
            PhotometricInterpretation="MONOCHROME2",
            BitsAllocated=1,
            BitsStored=1,
            HighBit=0,
            PixelRepresentation=0,
            LossyImageCompression="01" if any(image.storage.lossy for image in seg.slices) else "00",
        )
    )
    # Frames follow each other bit by bit, so only every eighth is sure to start a byte.
    eights = (frames[start : start + 8] for start in range(0, len(frames), 8))
    packed = (
        np.packbits([seg.planes[index] == number for number, index in eight], bitorder="little") for eight in eights
    )
    seg.dataset.add_new("PixelData", "OB", b"".join(bits.tobytes() for bits in packed))
