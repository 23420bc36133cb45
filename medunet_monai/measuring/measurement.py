"""Everything that a label map says about its scan. `measure_labels` is the one way in."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from medunet_monai.measuring.confidence import DOUBTFUL_BELOW, Signals, confidences, is_solid_organ
from medunet_monai.measuring.extents import Extents, find_extents
from medunet_monai.measuring.findings import Finding, Kind, check_frame
from medunet_monai.measuring.image_kinds import UNSUITED_IMAGES, looks_like_fat
from medunet_monai.measuring.regions import Region, Stray
from medunet_monai.measuring.sizes import column_names, trimmed, voxel_size
from medunet_monai.plan import Plan
from medunet_monai.preprocessing.modality import hounsfield_offset, modality_of
from medunet_monai.scan import Scan

OrganStatus = Literal["whole", "cut", "absent", "doubtful"]
FEW_PIECES = 4  # a class with more, such as vessels or cells, has no strays unless the plan expects it in one piece


@dataclass(frozen=True, kw_only=True)
class Organ:
    """One class in one frame."""

    status: OrganStatus
    confidence: float | None = None  # 0 to 1, for a network's labels
    mean: float | None = None  # of the scan's own values
    median: float | None = None
    fat_fraction: float | None = None  # 0 to 1


@dataclass(frozen=True, kw_only=True)
class Frame:
    extents: Extents
    strays: list[Stray]
    sizes: dict[str, float]  # by class name, as `organs` is
    organs: dict[str, Organ]
    findings: list[Finding]


@dataclass(frozen=True, kw_only=True)
class Measurement:
    unit: str  # mL, mm2 or pixels
    frames: list[Frame]

    @property
    def volumes_ml(self) -> dict[str, float]:
        """Of the first frame. Pictures and single slices have none."""
        return self.frames[0].sizes if self.unit == "mL" else {}

    @property
    def findings(self) -> list[Finding]:
        """The gravest first. One that several frames share is given once."""
        repeats = defaultdict(list)
        for number, frame in enumerate(self.frames, 1):
            for finding in frame.findings:
                repeats[finding.kind, finding.class_name].append((number, finding))
        findings = []
        for (number, finding), *others in repeats.values():
            place = f"Frame {number}{f' and {len(others)} more' if others else ''}: " if self.frames[1:] else ""
            findings.append(replace(finding, message=place + finding.message))
        return sorted(findings, key=lambda finding: finding.kind.rank)


def measure_labels(
    scan: Scan,
    labels: np.ndarray,
    plan: Plan,
    *,
    signals: Signals | None = None,
    predicted: bool = True,
    image_kind: str = "",
    water_and_fat: tuple[np.ndarray, np.ndarray] | None = None,
    with_intensities: bool = True,
    known: Sequence[Finding] = (),
) -> Measurement:
    """Measure (frames, I, J, K) class indices.

    `signals` are the inferer's, a row for each frame. Labels that are not `predicted` are a person's word, and are
    doubted only for lying on the wrong side. `image_kind` stands in where no DICOM header states one, and `known`
    holds findings from elsewhere.
    """
    unit, each = voxel_size(scan)
    names = column_names(plan.class_names)
    image_kind = image_kind or (scan.source.series.kind if scan.source and scan.source.series else "")
    may_be_ct = "CT" in plan.modalities or not plan.modalities
    offset = hounsfield_offset(scan) if may_be_ct and modality_of(scan) == "CT" else 0
    has_intensities = with_intensities and (scan.calibrated or len(scan.voxels) == 1)  # colours have no mean
    frames = []
    for number, volume in enumerate(labels):
        extents, image = find_extents(volume, plan.classes), scan.voxels[number] if has_intensities else None
        values, strays = _read_regions(volume, extents, plan, image, offset, water_and_fat)
        findings = check_frame(scan, extents, strays, plan)
        sure = confidences(
            scan, extents, {name: rows[number] for name, rows in (signals or {}).items()}, findings, plan
        )
        if predicted and values:
            medians = {plan.class_names[index]: own["median"] for index, own in values.items() if "median" in own}
            kind = image_kind or ("fat" if image is not None and looks_like_fat(scan, image, medians) else "")
            findings += _network_doubts(scan, sure, kind, plan)
        elif not predicted:
            findings = [f for f in findings if f.kind in (Kind.WRONG_SIDE, Kind.CUT, Kind.EMPTY)]
        findings += known
        organs = {
            name: Organ(status=_status(plan.class_names[index], findings), confidence=sure.get(index), **values[index])
            if index in values
            else Organ(status="absent")
            for index, name in enumerate(names, 1)
        }
        sizes = {name: trimmed(count * each) for name, count in zip(names, extents.counts[1:].tolist(), strict=True)}
        frames.append(Frame(extents=extents, strays=strays, sizes=sizes, organs=organs, findings=findings))
    return Measurement(unit=unit, frames=frames)


def _read_regions(
    labels: np.ndarray,
    extents: Extents,
    plan: Plan,
    image: np.ndarray | None,
    offset: float,
    water_and_fat: tuple[np.ndarray, np.ndarray] | None,
) -> tuple[dict[int, dict[str, float]], list[Stray]]:
    """The intensities of each class that is present, and all strays. One class's mask exists at a time."""
    intensities: dict[int, dict[str, float]] = {}
    strays = []
    for index in np.flatnonzero(extents.counts).tolist():
        region, found = Region(labels, extents, index), intensities.setdefault(index, {})
        if image is not None:
            values = region.values(image)
            found["mean"] = trimmed(values.mean(dtype=np.float64) - offset)
            found["median"] = trimmed(float(np.median(values, overwrite_input=True)) - offset)
        if water_and_fat:
            water, fat = (float(region.values(image).sum(dtype=np.float64)) for image in water_and_fat)
            if water + fat > 0:
                found["fat_fraction"] = round(fat / (water + fat), 4)
        apart = region.strays()
        if index in plan.single_piece or (min(labels.shape) > 1 and len(apart) < FEW_PIECES):
            strays += apart
    return intensities, strays


def _network_doubts(scan: Scan, sure: dict[int, float], image_kind: str, plan: Plan) -> list[Finding]:
    doubts = [
        Finding(Kind.UNSURE, plan.class_names[index], f"{plan.class_names[index]} has a low confidence, {value:.2f}.")
        for index, value in sure.items()
        if value < DOUBTFUL_BELOW and is_solid_organ(scan, plan, index)
    ]
    if image_kind in UNSUITED_IMAGES:
        message = f"This is {UNSUITED_IMAGES[image_kind]}, which gives unreliable labels. Use another series' labels."
        doubts.append(Finding(Kind.IMAGE_KIND, None, message))
    return doubts


def _status(class_name: str, findings: Sequence[Finding]) -> OrganStatus:
    """Of a class that is present."""
    kinds = [finding.kind for finding in findings if finding.class_name in (class_name, None)]
    return "doubtful" if any(kind.is_doubt for kind in kinds) else "cut" if Kind.CUT in kinds else "whole"
