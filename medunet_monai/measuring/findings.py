"""Signs that a label map is wrong. They order the report, and never change a label."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from medunet_monai.measuring.extents import Extents, find_body
from medunet_monai.plan import Plan
from medunet_monai.scan import Scan

SEVERITY = {"empty": 5, "wrong_side": 4, "missing": 3, "size": 2, "cut": 1}
SIZE_FACTOR = 1.5  # how far past the training range a volume must lie
CUT_SHARE = 0.25  # of the organ's widest section; an organ that only grazes the edge is whole
MIDLINE_MARGIN = 0.2  # of the standard deviation of the body's left-right positions: about 15 mm in an adult
TRUNK_CUT_SHARE = 0.6  # of the body's widest section; an arm at the edge stays below it


@dataclass(frozen=True)
class Finding:
    kind: str  # a key of SEVERITY
    class_name: str | None
    message: str


def is_volume(scan: Scan) -> bool:
    return scan.calibrated and min(scan.voxels.shape[1:]) > 1


def check_labels(scan: Scan, frames: Sequence[Extents], plan: Plan) -> list[Finding]:
    """The gravest finding first. One that several frames share is given once."""
    midline = _midline(scan) if plan.sided and scan.calibrated and scan.oriented else None
    repeats = defaultdict(list)
    for number, extents in enumerate(frames, 1):
        for finding in _check_frame(scan, extents, plan, midline):
            repeats[finding.kind, finding.class_name].append((number, finding))
    findings = []
    for (number, finding), *others in repeats.values():
        more = f" and {len(others)} more" if others else ""
        findings.append(replace(finding, message=f"Frame {number}{more}: {finding.message}") if frames[1:] else finding)
    return sorted(findings, key=lambda finding: -SEVERITY[finding.kind])


def _check_frame(scan: Scan, extents: Extents, plan: Plan, midline: tuple[float, float] | None) -> Iterator[Finding]:
    if not extents.counts.any():
        yield Finding("empty", None, "Nothing was segmented.")
        return
    if scan.calibrated and scan.oriented:
        yield from _check_sides(scan, extents, plan, midline)
    if is_volume(scan):
        yield from _check_organs(scan, extents, plan)


def _check_organs(scan: Scan, extents: Extents, plan: Plan) -> Iterator[Finding]:
    for index, (voxels, seen) in enumerate(zip(extents.counts, plan.volumes_ml, strict=False)):
        if index == 0 or seen is None:
            continue
        name, volume, (low, high) = plan.class_names[index], voxels * scan.voxel_ml, seen
        if not voxels:
            yield Finding("missing", name, f"{name} was not found.")
            continue
        cut = any(_is_cut(scan, axis, extents.sections[axis][index]) for axis in range(3))
        if cut:
            yield Finding("cut", name, f"{name} is cut by the field of view, so its volume is too low.")
        if volume > high * SIZE_FACTOR or (volume < low / SIZE_FACTOR and not cut):
            sizes = f"{rounded(volume)} mL, against {rounded(low)} to {rounded(high)} mL in training"
            yield Finding("size", name, f"{name} is unusually {'large' if volume > high else 'small'}: {sizes}.")


def _is_cut(scan: Scan, axis: int, areas: np.ndarray) -> bool:
    """Whether an organ ends bluntly where the image does, or where padding starts."""
    occupied = np.flatnonzero(areas)
    for end, beyond in ((occupied[0], occupied[0] - 1), (occupied[-1], occupied[-1] + 1)):
        if areas[end] < CUT_SHARE * areas.max():
            continue
        if not 0 <= beyond < len(areas):
            return True
        section = np.moveaxis(scan.voxels[0], axis, 0)[beyond]
        if section.min() == section.max():
            return True
    return False


def _midline(scan: Scan) -> tuple[float, float] | None:
    """The body's middle and a margin around it, in mm towards the right; None if the image cuts off one side."""
    body = find_body(scan)
    rightward = scan.affine[0, :3]
    areas = body.section_areas(int(np.argmax(np.abs(rightward) / scan.spacing)))
    occupied = areas[areas > 0]
    if not occupied.size or max(occupied[0], occupied[-1]) > TRUNK_CUT_SHARE * occupied.max():
        return None
    positions = np.argwhere(body.mask) @ (body.steps * rightward)
    return float(positions.mean()), MIDLINE_MARGIN * float(positions.std())


def _check_sides(scan: Scan, extents: Extents, plan: Plan, midline: tuple[float, float] | None) -> Iterator[Finding]:
    counts = extents.counts
    left, right = (
        {index: float(extents.centre(index) @ scan.affine[0, :3]) for index in classes if counts[index]}
        for classes in (plan.left_classes, plan.right_classes)
    )
    for own, opposite, outward, wrong_side in ((left, right, -1, "right"), (right, left, 1, "left")):
        for index, position in own.items():
            if midline and abs(position - midline[0]) > midline[1]:
                reference = midline[0]
            elif opposite:
                reference = float(np.mean(list(opposite.values())))
            else:
                continue
            if (position - reference) * outward < 0:
                name = plan.class_names[index]
                yield Finding("wrong_side", name, f"{name} lies on the wrong side: the patient's {wrong_side}.")


def rounded(size: float) -> str:
    """A size for a person to read: whole from 100 up, else three digits."""
    return f"{size:,.0f}" if size >= 100 else f"{size:.3g}"
