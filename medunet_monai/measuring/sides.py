"""Which sided classes lie on the wrong side of the body."""

from collections.abc import Iterator

import numpy as np

from medunet_monai.measuring.extents import Extents
from medunet_monai.plan import Plan
from medunet_monai.preprocessing.body import find_body
from medunet_monai.scan import Scan

MIDLINE_MARGIN = 0.2  # of the standard deviation of the body's left-right positions: about 15 mm in an adult
TRUNK_CUT_SHARE = 0.6  # of the body's widest section; an arm at the edge stays below it


def on_wrong_side(scan: Scan, extents: Extents, plan: Plan) -> Iterator[tuple[int, str]]:
    """Each such class, with the side where it lies. Near the midline, the other side's classes are the reference."""
    if not (plan.sided and scan.calibrated and scan.oriented):
        return
    counts, midline = extents.counts, _midline(scan)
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
                yield index, wrong_side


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
