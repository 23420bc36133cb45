"""One case at a glance: a few slices with the labels outlined, and every stray piece ringed."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from medunet_monai.figures.drawing import draw_slice, mark_sides, mark_stray, palette, save_png, sheet, with_outlines
from medunet_monai.figures.views import View, choose_slices, crop_box, cross_view, own_view
from medunet_monai.measuring.measurement import Frame, measure_labels
from medunet_monai.measuring.regions import Stray
from medunet_monai.measuring.sizes import is_volume
from medunet_monai.plan import Plan
from medunet_monai.scan import Scan

SLICES = 3
STRAY_SLICES = 4
PANEL = (288, 256)
LONE_PANEL = (640, 448)


def write_preview(
    scan: Scan, labels: np.ndarray, plan: Plan, path: str | Path, *, frame: Frame | None = None, corrected: bool = False
) -> None:
    """`labels` are (I, J, K), or (frames, I, J, K) of which the first is shown. `frame` saves measuring it again."""
    frames = labels if labels.ndim == 4 else labels[None]
    if len(frames) > 1:
        scan = replace(scan, voxels=scan.voxels[:1])
    frame = frame or measure_labels(scan, frames[:1], plan).frames[0]
    main, box = own_view(scan), crop_box(scan, frame.extents)
    slices = choose_slices(frame.extents, main.axis, SLICES)
    shown = [(main, index) for index in slices]
    if is_volume(scan):
        across = cross_view(scan, main)
        shown.append((across, choose_slices(frame.extents, across.axis, 1)[0]))

    def panel(view: View, index: int) -> Image.Image:
        image = draw_slice(scan, plan, view, index, box, PANEL if len(shown) > 1 else LONE_PANEL)
        image = with_outlines(image, view.cut(frames[0], index, box), plan)
        mark_sides(image, view)
        for stray in frame.strays:
            if view != main or stray.voxel[view.axis] == index:  # the view across shows them all, at any depth
                mark_stray(image, view.place(stray.voxel, box, frames.shape[1:]), palette(plan.classes)[stray.index])
        return image

    def title(view: View, index: int) -> str:
        length = frames.shape[1 + view.axis]
        place = f"{view.plane or 'slice'} {index + 1} of {length}" if length > 1 else view.plane
        return " ".join(filter(None, ("corrected:" * corrected, "frame 1" * (len(frames) > 1), place)))

    extra = _stray_slices(frame.strays, main, slices)
    rows: list[Sequence[Image.Image | str]] = [
        [title(view, index) for view, index in shown],
        [panel(view, index) for view, index in shown],
        [f"stray piece: slice {index + 1}" for index in extra],
        [panel(main, index) for index in extra],
    ]
    save_png(sheet(rows, np.flatnonzero(frame.extents.counts).tolist(), plan), Path(path))


def _stray_slices(strays: Sequence[Stray], view: View, shown: Sequence[int]) -> list[int]:
    """Further slices, through the largest strays."""
    places = dict.fromkeys(stray.voxel[view.axis] for stray in sorted(strays, key=lambda stray: -stray.size))
    return sorted([index for index in places if index not in shown][:STRAY_SLICES])
