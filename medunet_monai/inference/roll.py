"""A second pass on upright slices, for a patient who lies rolled although the header does not say so.

Weights that learned every roll find the organs at any angle, but outline them best upright.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from medunet_monai.class_names import organ_of
from medunet_monai.inference.backends.choice import Backend
from medunet_monai.inference.certainty import Measures
from medunet_monai.inference.streaming import Member
from medunet_monai.plan import Plan
from medunet_monai.preprocessing.axes import SliceAxes

# Degrees. A left and a right kidney lie level, but the line from spleen to liver slants in an upright patient too.
_LEVEL_BY_PAIRS, _LEVEL_BY_SIDES = 25, 55
_UNSURE = 0.9  # mean soft Dice; upright abdomens reach about 0.97
_SAMPLE_MM = 5
_LEAST_ML = 15  # of a class whose place counts
_ROOM = 1.15  # for a turned body, in longer sides of its box
_BACKGROUND_LEAD = 20.0  # in logits, for corners that the turned slice does not cover


def _places(labels: np.ndarray, axes: SliceAxes, plan: Plan) -> Iterator[dict[str, complex]]:
    """Where each sizeable organ lies within the slices, in mm: first the left ones, then the right ones."""
    steps = [max(1, round(_SAMPLE_MM / size)) for size in axes.spacing]
    sample, spacing = labels[:: steps[0], :: steps[1], :: steps[2]], np.multiply(steps, axes.spacing)
    for classes in (plan.left_classes, plan.right_classes):
        voxels = {organ_of(plan.class_names[index]): np.argwhere(sample == index) for index in classes}
        large = {organ: found for organ, found in voxels.items() if len(found) * spacing.prod() >= 1000 * _LEAST_ML}
        yield {organ: complex(*(np.median(found, axis=0) * spacing)[1:]) for organ, found in large.items()}


def find_roll(labels: np.ndarray, axes: SliceAxes, plan: Plan) -> float:
    """How far the patient's right is turned to the front, in radians, by axial `labels`. 0 unless that is far."""
    left, right = _places(labels, axes, plan)
    if not (left and right):
        return 0.0
    by_sides = sum(right.values()) / len(right) - sum(left.values()) / len(left)
    by_pairs = sum(right[organ] - left[organ] for organ in left.keys() & right.keys())
    agree = (by_pairs * by_sides.conjugate()).real > 0
    angle = float(np.angle(by_pairs if agree else by_sides))
    return angle if abs(math.degrees(angle)) > (_LEVEL_BY_PAIRS if agree else _LEVEL_BY_SIDES) else 0.0


def _turned(maps: Tensor, angle: float, size: tuple[int, ...]) -> Tensor:
    """What lay at `angle` from the first axis lies along it afterwards."""
    rows, columns = (torch.arange(side, device=maps.device) - (side - 1) / 2 for side in size)
    cos, sin = math.cos(angle), math.sin(angle)
    across, along = sin * rows[:, None] + cos * columns, cos * rows[:, None] - sin * columns
    grid = torch.stack([across * 2 / maps.shape[3], along * 2 / maps.shape[2]], -1)
    return F.grid_sample(maps, grid.expand(len(maps), -1, -1, -1), align_corners=False)


@dataclass(frozen=True)
class _Upright:
    """A backend that turns its windows upright, and the logits back."""

    backend: Backend
    plan: Plan
    roll: float

    def __call__(self, windows: Tensor) -> Tensor:
        height, width = windows.shape[2:]
        cos, sin, multiple = abs(math.cos(self.roll)), abs(math.sin(self.roll)), self.plan.size_multiple
        needed = (
            min(side, _ROOM * max(height, width)) for side in (cos * height + sin * width, sin * height + cos * width)
        )
        size = self.plan.window if self.plan.fixed_window else [round(side / multiple) * multiple for side in needed]
        lead = F.pad(windows.new_full((1,), _BACKGROUND_LEAD), (0, self.plan.classes - 1))[:, None, None]
        logits = self.backend(_turned(windows.float(), self.roll, tuple(size)))
        return _turned(logits - lead, -self.roll, (height, width)) + lead


def _may_be_upside_down(measures: Measures) -> bool:
    """Weights that mistake the spine's side for the front swap left and right, and are unsure of what they find."""
    seen = measures["soft_dice"][~np.isnan(measures["soft_dice"])]
    return len(seen) > 1 and seen.mean() < _UNSURE


def label_any_roll(
    label: Callable[[list[Member]], Measures], members: list[Member], labels: np.ndarray, axes: SliceAxes
) -> Measures:
    """`label` fills `labels`, which lie as `axes` say, with the members that it is given. The surest pass stands."""
    passes, plan = {0.0: label(members)}, members[0][0]
    if not (plan.any_roll and axes.plane == "axial"):
        return passes[0.0]

    def label_at(roll: float) -> Measures:
        labels.fill(0)
        return label([(own, _Upright(backend, own, roll)) for own, backend in members] if roll else members)

    def surest() -> float:
        return max(passes, key=lambda roll: np.nansum(passes[roll]["soft_dice"]))

    if shown := find_roll(labels, axes, plan):  # the roll of the pass whose labels stand in `labels`
        passes[shown] = label_at(shown)
    if shown != math.pi and _may_be_upside_down(passes[surest()]) and any(_places(labels, axes, plan)):
        guess, shown = label_at(math.pi), math.pi
        if 0 < abs(math.degrees(roll := find_roll(labels, axes, plan))) < 180 - _LEVEL_BY_PAIRS:
            guess, shown = label_at(roll), roll
        if not _may_be_upside_down(guess):  # a guess must not win by finding more doubtful organs
            passes[shown] = guess
    # A mirrored scan also has its liver on the left, and no turn mends that: then the first pass is repeated.
    return passes[shown] if surest() == shown else label_at(surest())
