"""What is remarkable about one frame's labels. Findings order the page, and never change a label."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from medunet_monai.class_names import organ_of
from medunet_monai.measuring.extents import Extents
from medunet_monai.measuring.regions import Stray
from medunet_monai.measuring.sides import on_wrong_side
from medunet_monai.measuring.sizes import is_volume, rounded
from medunet_monai.plan import Plan
from medunet_monai.scan import Scan

SIZE_FACTOR = 1.5  # how far past the training range a volume must lie
CUT_SHARE = 0.25  # of the organ's widest section; an organ that only grazes the edge is whole
DEEP_CUT_SHARE = 0.75  # a scan that ends this deep in one organ may well miss another
STRAY_SHARE = 0.1  # of the organ


class Kind(StrEnum):
    """The gravest first."""

    WRONG_SIDE = "wrong_side"
    UNSURE = "unsure"
    MISSING = "missing"
    SIZE = "size"
    PIECES = "pieces"
    BORROWED = "borrowed"
    IMAGE_KIND = "image_kind"  # the last of the doubts, since every Dixon study has a fat image
    CUT = "cut"
    OUT_OF_VIEW = "out_of_view"
    EMPTY = "empty"

    @property
    def rank(self) -> int:
        return list(Kind).index(self)

    @property
    def is_doubt(self) -> bool:
        """Whether the labels may be wrong. The other kinds only say what the scan covers."""
        return self not in (Kind.CUT, Kind.OUT_OF_VIEW, Kind.EMPTY)


@dataclass(frozen=True)
class Finding:
    kind: Kind
    class_name: str | None
    message: str


def check_frame(scan: Scan, extents: Extents, strays: Sequence[Stray], plan: Plan) -> list[Finding]:
    if not extents.counts.any():
        return [Finding(Kind.EMPTY, None, "None of the classes was found.")]
    findings = [
        _about(plan, index, Kind.WRONG_SIDE, f"lies on the wrong side: the patient's {side}")
        for index, side in on_wrong_side(scan, extents, plan)
    ]
    if is_volume(scan):
        cuts = {index: _cut_share(scan, extents, index) for index in np.flatnonzero(extents.counts).tolist()}
        for index, share in cuts.items():
            findings += _check_present(scan, extents.counts[index], strays, plan, index, cut=share >= CUT_SHARE)
        findings += _check_absent(cuts, plan)
    return findings


def usual_volumes(plan: Plan, index: int) -> tuple[float, float] | None:
    """The class's range in training, if nearly every scan there had it."""
    return plan.volumes_ml[index] if plan.volumes_ml else None


def _about(plan: Plan, index: int, kind: Kind, text: str) -> Finding:
    return Finding(kind, plan.class_names[index], f"{plan.class_names[index]} {text}.")


def _check_present(
    scan: Scan, voxels: int, strays: Sequence[Stray], plan: Plan, index: int, *, cut: bool
) -> Iterator[Finding]:
    apart = sum(stray.size for stray in strays if stray.index == index) / voxels
    if cut:  # its pieces may join beyond the edge
        yield _about(plan, index, Kind.CUT, "is cut by the field of view, so its volume is too low")
    elif index in plan.single_piece and apart >= STRAY_SHARE:
        yield _about(plan, index, Kind.PIECES, f"is in pieces: {apart:.0%} of it lies apart")
    if usual := usual_volumes(plan, index):
        volume, (low, high) = voxels * scan.voxel_ml, usual
        if volume > high * SIZE_FACTOR or (volume < low / SIZE_FACTOR and not cut):
            sizes = f"{rounded(volume)} mL, against {rounded(low)} to {rounded(high)} mL in training"
            yield _about(plan, index, Kind.SIZE, f"is unusually {'large' if volume > high else 'small'}: {sizes}")


def _check_absent(cuts: dict[int, float], plan: Plan) -> Iterator[Finding]:
    """`cuts` holds the classes that are present. Where one of a pair is whole, the other should be in view."""
    whole = {organ_of(plan.class_names[index]) for index, share in cuts.items() if share < CUT_SHARE}
    for index in range(1, plan.classes):
        if index in cuts or not usual_volumes(plan, index):
            continue
        if max(cuts.values()) >= DEEP_CUT_SHARE and organ_of(plan.class_names[index]) not in whole:
            yield _about(plan, index, Kind.OUT_OF_VIEW, "was not found, and may lie outside the field of view")
        else:
            yield _about(plan, index, Kind.MISSING, "was not found")


def _cut_share(scan: Scan, extents: Extents, index: int) -> float:
    """The largest section with which a class ends where the image does, or padding starts, over its widest."""
    shares = [0.0]
    for axis, ends in enumerate(extents.box(index)):
        areas = extents.sections[axis][index]
        for end, beyond in ((ends.start, ends.start - 1), (ends.stop - 1, ends.stop)):
            share = float(areas[end] / areas.max())
            if share >= CUT_SHARE and (not 0 <= beyond < len(areas) or _is_blank(scan, axis, beyond)):
                shares.append(share)
    return max(shares)


def _is_blank(scan: Scan, axis: int, index: int) -> bool:
    section = np.moveaxis(scan.voxels[0], axis, 0)[index]
    return bool(section.min() == section.max())
