"""Writes labels as an RT Structure Set that refers to the series they came from."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset

from medunet_monai.io.anatomy import TISSUE, anatomy_of
from medunet_monai.io.colours import class_colours
from medunet_monai.io.dicom.contours import outlines
from medunet_monai.io.dicom.derived import PRODUCT, Derived, Marks, ObjectUids, coded
from medunet_monai.io.dicom.headers import Slice
from medunet_monai.io.dicom.study import item
from medunet_monai.scan import Scan

_STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"  # Detached Study Management, which planning systems expect here


def write_rtstruct(
    labels: np.ndarray, scan: Scan, class_names: Sequence[str], path: Path, marks: Marks | None = None
) -> ObjectUids:
    """Write (1, I, J, K) class indices as one region per class. `class_names` starts with the background."""
    structures = Derived(uid.RTStructureSetStorage, labels, scan, class_names, path, marks or Marks())
    numbers, colours = range(1, len(class_names)), class_colours(len(class_names))
    regions = {number: item(ReferencedROINumber=number, ROIDisplayColor=list(colours[number])) for number in numbers}
    for number, index, (rows, columns) in structures.occupied():
        polygons = outlines(structures.planes[index, rows, columns] == number)
        corner, image = np.array([columns.start, rows.start]), structures.slices[index]
        contours = regions[number].setdefault("ContourSequence", []).value
        contours.extend([_contour(polygon + corner, image, structures.reference(image)) for polygon in polygons])
    structures.dataset.update(
        item(
            OperatorsName="",
            ApprovalStatus="UNAPPROVED",
            StructureSetLabel="Research only",
            StructureSetName=structures.dataset.SeriesDescription,
            StructureSetDescription=structures.comments,
            StructureSetDate=structures.date,
            StructureSetTime=structures.time,
            ReferencedFrameOfReferenceSequence=[_referenced_frame(structures)],
            StructureSetROISequence=[
                item(
                    ROINumber=number,
                    ReferencedFrameOfReferenceUID=structures.frame_uid,
                    ROIName=structures.label(number),
                    ROIGenerationAlgorithm=structures.algorithm_type,
                    ROIGenerationDescription=PRODUCT,
                )
                for number in numbers
            ],
            ROIContourSequence=list(regions.values()),
            RTROIObservationsSequence=[_observation(number, class_names[number]) for number in numbers],
        )
    )
    for old in structures.replaced[-1:]:  # the standard allows one
        structures.dataset.PredecessorStructureSetSequence = [old.reference()]
    # With explicit types, a contour could not be longer than 64 KiB.
    return structures.save(uid.ImplicitVRLittleEndian)


def _contour(polygon: np.ndarray, image: Slice, reference: Dataset) -> Dataset:
    steps = np.reshape(image.orientation, (2, 3)) * np.array(image.pixel_spacing[::-1])[:, None]
    points = polygon @ steps + image.position
    text = "\\".join([f"{number:.4f}" for number in points.ravel().tolist()])
    contour = item(ContourImageSequence=[reference], ContourGeometricType="CLOSED_PLANAR")
    contour.NumberOfContourPoints = len(points)
    # As bytes, since pydicom would make an object of each number. The file states no types, and reads the same.
    contour.add_new("ContourData", "OB", (text + " " * (len(text) % 2)).encode())
    return contour


def _referenced_frame(structures: Derived) -> Dataset:
    series = [
        item(SeriesInstanceUID=series_uid, ContourImageSequence=[structures.reference(image) for image in images])
        for series_uid, images in structures.source_series().items()
    ]
    study = item(
        ReferencedSOPClassUID=_STUDY_CLASS,
        ReferencedSOPInstanceUID=structures.study_uid,
        RTReferencedSeriesSequence=series,
    )
    return item(FrameOfReferenceUID=structures.frame_uid, RTReferencedStudySequence=[study])


def _observation(number: int, class_name: str) -> Dataset:
    organ, side = anatomy_of(class_name)
    observation = item(ObservationNumber=number, ReferencedROINumber=number, RTROIInterpretedType="", ROIInterpreter="")
    if organ is not TISSUE:
        observation.update(item(RTROIInterpretedType="ORGAN", RTROIIdentificationCodeSequence=coded(organ, side)))
    return observation
