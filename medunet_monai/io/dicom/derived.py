"""What a SEG and an RTSTRUCT share: their identity, their marks, and their references to the series."""

import hashlib
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset
from scipy import ndimage

from medunet_monai import __version__
from medunet_monai.errors import OutputError
from medunet_monai.io.anatomy import Code
from medunet_monai.io.atomic import atomic_path
from medunet_monai.io.dicom.grouping import grouped
from medunet_monai.io.dicom.headers import Slice
from medunet_monai.io.dicom.parsing import read_header
from medunet_monai.io.dicom.study import item, patient_and_study
from medunet_monai.io.refusals import EXPORT_AGAIN, one_line, refusal, refusing
from medunet_monai.io.write import check_one_volume
from medunet_monai.scan import Format, Scan, SeriesFacts

PRODUCT = "medunet_monai"
RESEARCH_USE = "For research only. Not for diagnosis or treatment."
_MODALITIES = {uid.SegmentationStorage: ("SEG", 9), uid.RTStructureSetStorage: ("RTSTRUCT", 8)}


@dataclass(frozen=True)
class ObjectUids:
    sop_class: str
    series: str
    instance: str

    def reference(self, **more: object) -> Dataset:
        return item(ReferencedSOPClassUID=self.sop_class, ReferencedSOPInstanceUID=self.instance, **more)

    @classmethod
    def of(cls, path: Path) -> "ObjectUids":
        with refusing(path, "a DICOM object"):
            tags = read_header(path).tags
        uids = [tags.text(keyword) for keyword in ("SOPClassUID", "SeriesInstanceUID", "SOPInstanceUID")]
        if not all(uids):
            raise refusal(path, f"is damaged, truncated or not a DICOM object. {EXPORT_AGAIN}")
        return cls(*uids)


@dataclass(frozen=True, kw_only=True)
class Marks:
    """What an object says about itself, besides that it is for research."""

    doubts: Sequence[str] = ()  # why the labels are doubtful
    corrected: bool = False  # whether a person has edited them
    replaces: Sequence[ObjectUids] = ()  # earlier objects; only those of its own SOP class count
    uids: ObjectUids | None = None  # by default they follow from the content, so that a second writing is no duplicate


class Derived:
    """An object in the making. `dataset` starts with all that its kind shares with the other."""

    def __init__(
        self, sop_class: uid.UID, labels: np.ndarray, scan: Scan, class_names: Sequence[str], path: Path, marks: Marks
    ) -> None:
        modality, leading_digit = _MODALITIES[sop_class]
        if scan.source is None or scan.source.format is not Format.DICOM:
            raise OutputError(f"{path}: a DICOM {modality} refers to a DICOM series, and this input is none.")
        check_one_volume(labels, scan, class_names, path)
        self.path, self.marks, self.class_names = path, marks, class_names
        self.slices: list[Slice] = scan.header
        self.planes = np.ascontiguousarray(labels[0].T, np.min_scalar_type(len(class_names) - 1))
        first, facts = self.slices[0], scan.source.series or SeriesFacts(number=self.slices[0].series.number)
        with refusing(first.path, "a DICOM image"):
            original = read_header(first.path)
            self.dataset = patient_and_study(original.tags)
        if original.tags.text("SOPInstanceUID") != first.instance_uid or original.pixels is None:
            raise refusal(first.path, "has changed since it was read. Run again.")
        self.image_class = original.tags.text("SOPClassUID") or original.meta.text("MediaStorageSOPClassUID")
        self.is_multi_frame = "PerFrameFunctionalGroupsSequence" in original.tags

        images = [(image.instance_uid, image.frame, image.position) for image in self.slices]
        self._source_digest = hashlib.sha256(repr((tuple(first.series), images)).encode()).hexdigest()
        content = (hashlib.sha256(self.planes.data).hexdigest(), list(class_names), marks.corrected, list(marks.doubts))
        own = [self.derived_uid(modality, level, content) for level in ("series", "instance")]
        self.uids = ObjectUids(sop_class, *((marks.uids.series, marks.uids.instance) if marks.uids else own))
        self.replaced = [old for old in marks.replaces if old.sop_class == sop_class and old != self.uids]
        self.study_uid = first.series.study_uid or self.derived_uid("study")
        self.frame_uid = first.frame_uid or self.derived_uid("frame")
        self.date, self.time = datetime.now().strftime("%Y%m%d %H%M%S").split()
        self.dataset.update(
            item(
                SOPClassUID=sop_class,
                SOPInstanceUID=self.uids.instance,
                InstanceCreationDate=self.date,
                InstanceCreationTime=self.time,
                ContentQualification="RESEARCH",
                StudyInstanceUID=self.study_uid,
                FrameOfReferenceUID=self.frame_uid,
                Modality=modality,
                SeriesInstanceUID=self.uids.series,
                # 9080102 is the SEG for the second case of series 801.
                SeriesNumber=f"{leading_digit}{abs(facts.number or 0) % 10**6:04}{facts.part % 100:02}",
                SeriesDescription=short_text(self._description(facts)),
                SeriesDate=self.date,
                SeriesTime=self.time,
                InstanceNumber=1,
                Manufacturer=PRODUCT,
                ManufacturerModelName=PRODUCT,
                DeviceSerialNumber="0",
                SoftwareVersions=__version__,
            )
        )
        texts = [*(str(element.value) for element in self.dataset.iterall() if element.VR != "SQ"), *class_names]
        if not "".join([*texts, *marks.doubts]).isascii():
            self.dataset.SpecificCharacterSet = "ISO_IR 192"  # UTF-8, which some planning systems refuse

    def _description(self, facts: SeriesFacts) -> str:
        """Viewers list this. It is cut to length, so the marks come first."""
        marks = {"DOUBTFUL": self.marks.doubts, "corrected": self.marks.corrected, "replaces earlier": self.replaced}
        words = ", ".join(mark for mark, applies in marks.items() if applies) or "automatic"
        number = "" if facts.number is None else f"{facts.number}.{facts.part}".removesuffix(".0")
        return " ".join(filter(None, (f"Research only, {words}:", number, facts.kind, facts.description))).rstrip(":")

    @property
    def algorithm_type(self) -> str:
        return "SEMIAUTOMATIC" if self.marks.corrected else "AUTOMATIC"

    @property
    def comments(self) -> str:
        doubts = [f"Doubtful: {doubt}" for doubt in self.marks.doubts]
        return short_text(" ".join([RESEARCH_USE, *doubts]), 1024)

    def label(self, number: int) -> str:
        return short_text(self.class_names[number]) or f"class {number}"

    def derived_uid(self, *purpose: object) -> str:
        """The same for the same images and purpose. It also stands in for a UID that an anonymiser removed."""
        return f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, repr((PRODUCT, self._source_digest, purpose))).int}"

    def occupied(self) -> Iterator[tuple[int, int, tuple[slice, slice]]]:
        """Each class and slice that meet, with the rows and columns that hold all of the class."""
        for number, box in enumerate(ndimage.find_objects(self.planes), 1):
            for index in range(box[0].start, box[0].stop) if box else ():
                if (self.planes[index][box[1:]] == number).any():
                    yield number, index, box[1:]

    def reference(self, image: Slice, *, to_frame: bool = True) -> Dataset:
        frame = {"ReferencedFrameNumber": image.frame + 1} if to_frame and self.is_multi_frame else {}
        return item(
            ReferencedSOPClassUID=self.image_class or uid.SecondaryCaptureImageStorage,
            ReferencedSOPInstanceUID=image.instance_uid or self.derived_uid("image", image.path.name),
            **frame,
        )

    def source_series(self) -> dict[str, list[Slice]]:
        """By UID. There are many where each slice has its own."""
        return grouped(self.slices, lambda image: image.series.uid or self.derived_uid("series"))

    def save(self, syntax: uid.UID) -> ObjectUids:
        self.dataset.file_meta = FileMetaDataset(item(TransferSyntaxUID=syntax))
        with atomic_path(self.path) as partial:
            self.dataset.save_as(partial, enforce_file_format=True)
        return self.uids


def short_text(text: str, limit: int = 64) -> str:
    """As one DICOM value, by default of type LO."""
    return one_line(text).replace("\\", "/").strip().encode()[:limit].decode(errors="ignore").strip()


def coded(code: Code, side: Code | None = None) -> list[Dataset]:
    modifier = {"SegmentedPropertyTypeModifierCodeSequence": coded(side)} if side else {}
    return [item(CodeValue=code.value, CodingSchemeDesignator=code.scheme, CodeMeaning=code.meaning, **modifier)]
