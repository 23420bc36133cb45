"""Writes labels as a DICOM Segmentation that refers to the series they came from."""

import re
import warnings
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset
from pydicom.valuerep import format_number_as_ds

from medunet_monai import __version__
from medunet_monai.errors import OutputError, import_extra
from medunet_monai.io.atomic import atomic_path
from medunet_monai.io.colours import class_colours
from medunet_monai.io.dicom.headers import Slice, read_dataset
from medunet_monai.io.refusals import one_line, refusing
from medunet_monai.scan import Format, Scan

_PRODUCT = "medunet_monai"
_CHARACTER_SET = "ISO_IR 192"  # UTF-8
# A segmentation files under its study only if it carries these. Anonymisers drop them or fill them with nonsense.
_STUDY_FIELDS = {
    **dict.fromkeys(("PatientName", "PatientID", "AccessionNumber", "StudyID", "ReferringPhysicianName"), r"[^\\]*"),
    **dict.fromkeys(("PatientBirthDate", "StudyDate"), r"[12]\d{3}(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"),
    "StudyTime": r"([01]\d|2[0-3])([0-5]\d([0-5]\d(\.\d{1,6})?)?)?",
    "PatientSex": "[MFO]",
}
# Class names, less any side, and their keywords in pydicom's SNOMED CT dictionary.
_ANATOMY = {
    **{
        name: name.title().replace(" ", "")
        for name in (
            *("liver", "kidney", "spleen", "pancreas", "gallbladder", "stomach", "esophagus", "duodenum", "colon"),
            *("rectum", "small intestine", "aorta", "inferior vena cava", "portal vein", "adrenal gland", "bladder"),
            *("prostate", "uterus", "heart", "lung", "trachea", "thyroid", "brain", "hippocampus", "spinal cord"),
            "femur",
        )
    },
    "gall bladder": "Gallbladder",
    "oesophagus": "Esophagus",
    "small bowel": "SmallIntestine",
    "urinary bladder": "Bladder",
}

# highdicom warns about patient names as anonymisers leave them, and quotes the name.
warnings.filterwarnings("ignore", message=".*unlikely to represent the intended person name")


def write_dicom_seg(labels: np.ndarray, scan: Scan, class_names: Sequence[str], path: Path) -> None:
    """Write (1, I, J, K) class indices as one binary segment per class. `class_names` starts with the background."""
    highdicom = import_extra("highdicom", extra="dicom-seg")
    if scan.source is None or scan.source.format is not Format.DICOM:
        raise OutputError(f"{path}: a DICOM SEG refers to a DICOM series, and this input is none. Use the NIfTI.")
    if labels.shape != scan.voxels.shape or labels.max() >= len(class_names) or len(class_names) < 2:
        raise OutputError(f"{path}: the labels do not fit the series or the class names. Give the series' own labels.")
    slices: list[Slice] = scan.header
    with refusing(slices[0].path, "a DICOM image"):
        original = read_dataset(slices[0].path)
        stand_ins = _stand_ins(original, slices, scan)
    colours = class_colours(len(class_names))
    segmentation = highdicom.seg.Segmentation(
        source_images=stand_ins,
        pixel_array=labels[0].T,
        segmentation_type="BINARY",
        segment_descriptions=[
            _describe(highdicom, number, class_names[number], colours[number]) for number in range(1, len(class_names))
        ],
        series_instance_uid=uid.generate_uid(prefix=None),
        series_number=9000 + abs(slices[0].series_number or 0) % 1000,
        sop_instance_uid=uid.generate_uid(prefix=None),
        instance_number=1,
        manufacturer=_PRODUCT,
        manufacturer_model_name=_PRODUCT,
        software_versions=__version__,
        device_serial_number="0",
        series_description="Automatic segmentation",
        omit_empty_frames=bool(labels.any()),  # a segmentation must have at least one frame
    )
    _refer_to_originals(segmentation, stand_ins, slices, original)
    with atomic_path(path) as partial:
        segmentation.save_as(partial, enforce_file_format=True)


def _stand_ins(original: Dataset, slices: list[Slice], scan: Scan) -> list[Dataset]:
    """One complete single-frame header per slice.

    highdicom needs fields that anonymisers remove, and takes a multi-frame file only whole, with all its echoes.
    """
    common = Dataset()
    common.SpecificCharacterSet = _CHARACTER_SET
    for keyword, pattern in _STUDY_FIELDS.items():
        text = str(original.get(keyword) or "")
        setattr(common, keyword, text if re.fullmatch(pattern, text) else "")
    for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID"):
        setattr(common, keyword, original.get(keyword) or uid.generate_uid(prefix=None))
    common.SOPClassUID, common.Modality = uid.MRImageStorage, scan.modality or "OT"
    common.Rows, common.Columns = slices[0].shape
    common.ImageOrientationPatient = _decimals(slices[0].orientation)
    common.PixelSpacing = _decimals(slices[0].pixel_spacing)
    step = scan.voxel_ml * 1000 / scan.spacing[0] / scan.spacing[1]  # along the normal, even where tilted
    common.SliceThickness = common.SpacingBetweenSlices = format_number_as_ds(round(float(step), 6))
    common.PositionReferenceIndicator = ""
    if original.get("LossyImageCompression") == "01":
        common.LossyImageCompression = "01"
    stand_ins = [deepcopy(common) for _ in slices]
    for number, (stand_in, image) in enumerate(zip(stand_ins, slices, strict=True), 1):
        stand_in.SOPInstanceUID, stand_in.ImagePositionPatient = f"1.{number}", _decimals(image.position)
    return stand_ins


def _decimals(numbers: Sequence[float]) -> list[str]:
    return [format_number_as_ds(number) for number in numbers]


def _refer_to_originals(
    segmentation: Dataset, stand_ins: list[Dataset], slices: list[Slice], original: Dataset
) -> None:
    """Point every reference to a stand-in at the real image, and at its frame."""
    images = {stand_in.SOPInstanceUID: image for stand_in, image in zip(stand_ins, slices, strict=True)}
    uids = {image.path: image.instance_uid or uid.generate_uid(prefix=None) for image in slices}
    sop_class = original.get("SOPClassUID") or original.file_meta.get("MediaStorageSOPClassUID")
    series = segmentation.ReferencedSeriesSequence[0]

    def repoint(reference: Dataset, image: Slice) -> Dataset:
        reference = deepcopy(reference)  # highdicom shares these between frames
        reference.ReferencedSOPInstanceUID = uids[image.path]
        reference.ReferencedSOPClassUID = sop_class or uid.SecondaryCaptureImageStorage
        return reference

    one_per_file = {image.path: image for image in slices}.values()
    for owner, keyword in ((segmentation, "SourceImageSequence"), (series, "ReferencedInstanceSequence")):
        owner[keyword].value = [repoint(owner[keyword][0], image) for image in one_per_file]
    for frame in segmentation.PerFrameFunctionalGroupsSequence:
        derivation = deepcopy(frame.DerivationImageSequence[0])
        image = images[derivation.SourceImageSequence[0].ReferencedSOPInstanceUID]
        derivation.SourceImageSequence = [repoint(derivation.SourceImageSequence[0], image)]
        if "PerFrameFunctionalGroupsSequence" in original:
            derivation.SourceImageSequence[0].ReferencedFrameNumber = image.frame + 1
        frame.DerivationImageSequence = [derivation]


def _describe(highdicom: ModuleType, number: int, name: str, colour: tuple[int, int, int]) -> Any:
    from pydicom.sr.codedict import codes  # a large table, so only when it is needed

    words = re.findall(r"[^\W_]+", name.lower())
    sides = [word for word in words if word in ("left", "right")]
    organ = _ANATOMY.get(" ".join(word for word in words if word not in sides))
    label = one_line(name).replace("\\", "/").strip().encode()[:64].decode(errors="ignore")  # the limits of an LO value
    description = highdicom.seg.SegmentDescription(
        segment_number=number,
        segment_label=label or f"class {number}",
        segmented_property_category=codes.SCT.AnatomicalStructure if organ else codes.SCT.Tissue,
        segmented_property_type=getattr(codes.SCT, organ or "Tissue"),
        algorithm_type="AUTOMATIC",
        algorithm_identification=highdicom.AlgorithmIdentificationSequence(
            name=_PRODUCT, version=__version__, family=codes.cid7162.ArtificialIntelligence
        ),
        display_color=highdicom.color.CIELabColor.from_rgb(*colour),
    )
    if organ and len(sides) == 1:
        side = highdicom.sr.CodedConcept.from_code(getattr(codes.SCT, sides[0].title()))
        description.SegmentedPropertyTypeCodeSequence[0].SegmentedPropertyTypeModifierCodeSequence = [side]
    return description
