"""The papers' comparison figure: image, reference and each network's result, one case a row."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from medunet_monai.datasets.records import LabelledScan
from medunet_monai.errors import OptionError
from medunet_monai.figures.drawing import draw_slice, mark_sides, save_png, sheet, with_outlines
from medunet_monai.figures.views import choose_slices, crop_box, own_view
from medunet_monai.measuring.extents import find_extents
from medunet_monai.plan import Plan

PANEL = (288, 288)


def write_side_by_side(
    cases: Sequence[tuple[LabelledScan, dict[str, np.ndarray]]], plan: Plan, path: str | Path
) -> None:
    """Each case comes with (I, J, K) labels by network name. The reference alone picks the slice."""
    if not cases:
        raise OptionError(f"{path}: a comparison figure needs at least one case.")
    networks = list(cases[0][1])
    rows, classes = [], set[int]()
    for case, predictions in cases:
        extents = find_extents(case.labels, plan.classes)
        view, box = own_view(case.scan), crop_box(case.scan, extents)
        (index,) = choose_slices(extents, view.axis, 1)
        image = draw_slice(case.scan, plan, view, index, box, PANEL)
        slices = [view.cut(labels, index, box) for labels in (case.labels, *(predictions[name] for name in networks))]
        rows.append([image, *(with_outlines(image, labels, plan) for labels in slices)])
        mark_sides(image, view)
        classes.update(int(value) for labels in slices for value in np.unique(labels))
    save_png(sheet([["Image", "Reference", *networks], *rows], sorted(classes - {0}), plan), Path(path))
