"""One case at a glance: a few slices with the labels outlined."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from medunet_monai.figures.drawing import draw_slice, mark_sides, save_png, sheet, with_outlines
from medunet_monai.figures.views import choose_slices, crop_box, cross_view, main_view
from medunet_monai.measuring.extents import Extents, measure
from medunet_monai.measuring.findings import is_volume
from medunet_monai.plan import Plan
from medunet_monai.scan import Scan

SLICES = 3
PANEL = (288, 256)
LONE_PANEL = (640, 448)


def write_preview(
    scan: Scan, labels: np.ndarray, plan: Plan, path: str | Path, *, extents: Extents | None = None
) -> None:
    """`labels` are (I, J, K), or (frames, I, J, K) of which the first is shown. `extents` saves measuring it again."""
    frames = labels if labels.ndim == 4 else labels[None]
    if len(frames) > 1:
        scan = replace(scan, voxels=scan.voxels[:1])
    extents = extents or measure(frames[0], plan.classes)
    view, box = main_view(scan, plan), crop_box(scan, extents)
    shown = [(view, index) for index in choose_slices(extents, view.axis, SLICES)]
    if is_volume(scan):
        across = cross_view(scan, view)
        shown.append((across, choose_slices(extents, across.axis, 1)[0]))
    panels, titles = [], []
    for view, index in shown:
        image = draw_slice(scan, plan, view, index, box, PANEL if len(shown) > 1 else LONE_PANEL)
        panels.append(with_outlines(image, view.cut(frames[0], index, box), plan))
        mark_sides(panels[-1], view)
        length = frames.shape[1 + view.axis]
        title = f"{view.plane or 'slice'} {index + 1} of {length}" if length > 1 else view.plane
        titles.append(f"frame 1 {title}" if len(frames) > 1 else title)
    save_png(sheet([panels], titles, np.flatnonzero(extents.counts).tolist(), plan), Path(path))
