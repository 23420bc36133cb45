"""Which slices go through the network: as many as the plan's smoothness needs, and few where nothing is."""

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from medunet_monai.plan import Plan

_STEP = 0.84  # of blend_mm: scores that lie closer together than this are mostly averaged away
_LOOK_STEP = 4  # times blend_mm
_OF_THE_SMALLEST_CLASS = 0.6  # of the side of a cube of its volume
_HINT = 0.1  # a probability of anything but background, at one pixel, that earns a closer look


def slices_to_score(extent: slice, slice_spacing: float, plan: Plan) -> np.ndarray:
    """Evenly spread over the extent, with both its ends. A plan that does not blend gets every slice."""
    step, last = max(1, int(_STEP * plan.blend_mm / slice_spacing)), extent.stop - 1
    return np.linspace(extent.start, last, -(-(last - extent.start) // step) + 1).round().astype(int)


def look_mm(plan: Plan) -> float:
    """How far apart two empty slices may be with nothing between them. Only solid organs allow any gap."""
    if len(set(plan.single_piece)) < plan.classes - 1:
        return 0.0
    sides = [10 * seen[0] ** (1 / 3) for seen in plan.volumes_ml if seen]
    return min([_LOOK_STEP * plan.blend_mm, *(_OF_THE_SMALLEST_CLASS * side for side in sides)])


def score_in_order(
    score: Callable[[np.ndarray], Tensor], slices: np.ndarray, *, look_every: int, at_once: int
) -> Iterator[Tensor]:
    """Each slice's probabilities. Those between two looks that both show nothing are background, and are not scored."""

    def scored(places: list[int]) -> Iterator[Tensor]:
        for start in range(0, len(places), at_once):
            yield from score(slices[places[start : start + at_once]])

    if look_every <= 1:
        yield from scored(list(range(len(slices))))
        return
    looks = sorted({*range(0, len(slices), look_every), len(slices) - 1})
    seen: dict[int, Tensor] = {}
    for start in range(0, len(looks), at_once):
        group = looks[start : start + at_once]
        seen |= zip(group, scored(group), strict=True)
        backgrounds = torch.stack([scores[0].min() for scores in seen.values()]).tolist()
        empty = {place for place, least in zip(seen, backgrounds, strict=True) if least > 1 - _HINT}
        between = [place for a, b in pairwise(seen) if not {a, b} <= empty for place in range(a + 1, b)]
        closer, nothing = scored(between), torch.zeros_like(seen[group[0]])
        nothing[0] = 1
        for place in range(min(seen) + (start > 0), group[-1] + 1):
            yield seen[place] if place in seen else next(closer) if place in between else nothing
        seen = {group[-1]: seen[group[-1]]}
