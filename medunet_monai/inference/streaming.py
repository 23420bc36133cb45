"""One pass along a scan: slices are cut, scored, blended and painted, a few at a time."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from medunet_monai.inference.backends.choice import Backend
from medunet_monai.inference.blending import BlendedScores
from medunet_monai.inference.certainty import Certainty, Measures
from medunet_monai.inference.painting import paint_labels
from medunet_monai.inference.sparse import look_mm, score_in_order, slices_to_score
from medunet_monai.inference.windows import slice_probabilities
from medunet_monai.plan import Plan
from medunet_monai.preprocessing.axes import Box, SliceAxes
from medunet_monai.preprocessing.body import working_box
from medunet_monai.preprocessing.intensity import View
from medunet_monai.preprocessing.slices import box_shape, cut, overlap, planned_size, resize, with_neighbours

Member = tuple[Plan, Backend]
_TTA_ZOOMS = (1.0, 0.9, 1.12)
_LEAST_COST = 4  # in scores for each pixel: with few classes, the slices and the windows take the memory


@dataclass(frozen=True)
class StreamSettings:
    device: torch.device
    scores_at_once: int
    tta: bool
    every_slice: bool

    def slices_at_once(self, scores_in_each: int) -> int:
        """An even number, which keeps two cores equally busy."""
        return max(2, self.scores_at_once // scores_in_each // 2 * 2)


@dataclass(frozen=True)
class _Opinion:
    """One network at one zoom and flip."""

    plan: Plan
    backend: Backend
    zoom: float
    flip: list[int]


def stream_labels(
    view: View,
    axes: SliceAxes,
    members: list[Member],
    settings: StreamSettings,
    labels: np.ndarray,
    probabilities: np.ndarray | None = None,
) -> Measures:
    """Fills the zeroed `labels`, and `probabilities`; both lie as `view` does. Gives the first member's certainty."""
    plan = members[0][0]
    certainty = Certainty(plan.classes, settings.device)
    if probabilities is not None:
        probabilities[0], probabilities[1:] = 255, 0  # a pass at another roll may have filled them
    if (box := working_box(view, axes, plan)) is None:
        return certainty.measures()
    first, *others = _opinions(members, settings.tta)
    sources = [_blended(first, view, box, axes, settings, certainty.watch)]
    sources += [_blended(opinion, view, box, axes, settings, iter) for opinion in others]
    inside, place = overlap(box[1:], view.shape[2:])
    size = box_shape(box[1:])
    at_full_size = bool(others) or probabilities is not None
    step = settings.slices_at_once(_cost(plan, size, planned_size(size, axes, plan), full_size=at_full_size))
    for start in range(box[0].start, box[0].stop, step):
        run = slice(start, min(box[0].stop, start + step))
        slices = np.arange(run.start, run.stop)
        scores = _mean_scores(sources, slices, size) if at_full_size else sources[0](slices)
        paint_labels(scores, size, labels[0, run, inside[0], inside[1]], place)
        if probabilities is not None:
            levels = (scores[:, :, *place] * 255).round().byte()
            probabilities[:, run, *inside] = levels.transpose(0, 1).cpu().numpy()
    return certainty.measures()


def _opinions(members: list[Member], tta: bool) -> list[_Opinion]:
    return [
        _Opinion(plan, backend, zoom, flip)
        for plan, backend in members
        for zoom in (_TTA_ZOOMS if tta else _TTA_ZOOMS[:1])
        for flip in ([], *([axis + 2] for axis in plan.flips if tta))
    ]


def _cost(plan: Plan, size: tuple[int, ...], planned: tuple[int, ...], *, full_size: bool = False) -> int:
    """About how many numbers one slice needs."""
    per_stored_pixel = max(_LEAST_COST, plan.classes * full_size, plan.network_channels)
    return max(per_stored_pixel * math.prod(size), max(_LEAST_COST, plan.classes) * math.prod(planned))


def _blended(
    opinion: _Opinion,
    view: View,
    box: Box,
    axes: SliceAxes,
    settings: StreamSettings,
    watch: Callable[[Iterator[Tensor]], Iterator[Tensor]],
) -> BlendedScores:
    """The opinion's probabilities for any slice in the box, on its network's pixels."""
    plan, extent, spacing, size = opinion.plan, box[0], axes.spacing[0], box_shape(box[1:])
    planned = planned_size(size, axes, plan, opinion.zoom)

    def score(slices: np.ndarray) -> Tensor:
        wanted = with_neighbours(slices, extent.start, extent.stop - 1, spacing, plan)
        needed, places = np.unique(wanted, return_inverse=True)
        resized = resize(cut(view, needed, box).to(settings.device), planned)
        windows = resized[torch.from_numpy(places)].flatten(1, 2)
        if opinion.flip:
            return slice_probabilities(windows.flip(opinion.flip), opinion.backend, plan).flip(opinion.flip)
        return slice_probabilities(windows, opinion.backend, plan)

    scored, look_every = np.arange(extent.start, extent.stop), 1
    if not settings.every_slice:
        scored = slices_to_score(extent, spacing, plan)
        look_every = int(look_mm(plan) / (spacing * np.diff(scored).max(initial=1)))
    at_once = settings.slices_at_once(_cost(plan, size, planned))
    scores = score_in_order(score, scored, look_every=look_every, at_once=at_once)
    return BlendedScores(watch(scores), scored, plan.blend_mm / spacing)


def _mean_scores(sources: list[BlendedScores], slices: np.ndarray, size: tuple[int, ...]) -> Tensor:
    total = resize(sources[0](slices), size)
    for source in sources[1:]:
        total.add_(resize(source(slices), size))
    return total.div_(len(sources))
