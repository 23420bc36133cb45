"""A training run's loss and validation Dice, as one picture."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from medunet_monai.io.atomic import atomic_path
from medunet_monai.io.colours import class_colours

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LEGEND_CLASSES = 12
SMOOTHED_POINTS = 100


def write_curves(
    losses: Sequence[tuple[int, float]], dice: Sequence[tuple[int, dict[str, float]]], path: str | Path
) -> None:
    """`losses` holds (step, loss), and `dice` holds (step, Dice by class name). Either may be empty."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figure = Figure(figsize=(11 if dice else 6, 4), layout="constrained")
    panels = figure.subplots(1, 2 if dice else 1, squeeze=False, sharex=True)[0]
    _plot_loss(panels[0], losses)
    if dice:
        _plot_dice(panels[1], dice)
    for axes in panels:
        axes.set_xlabel("Step")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    with atomic_path(Path(path)) as partial, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(partial, format="png", dpi=110)


def _plot_loss(axes: "Axes", losses: Sequence[tuple[int, float]]) -> None:
    points = np.array(losses, float).reshape(-1, 2)
    if len(points) > 2 * SMOOTHED_POINTS:
        axes.plot(*points.T, color="lightsteelblue", linewidth=0.6)
        points = np.array([part.mean(axis=0) for part in np.array_split(points, SMOOTHED_POINTS)])
    axes.plot(*points.T, color="navy", marker="." if len(points) < 30 else "")
    axes.set_title("Training loss")


def _plot_dice(axes: "Axes", dice: Sequence[tuple[int, dict[str, float]]]) -> None:
    names = list(dict.fromkeys(name for _, scores in dice for name in scores))
    steps = [step for step, _ in dice]
    lines = []
    for name, colour in zip(names, np.asarray(class_colours(len(names) + 1))[1:] / 255, strict=True):
        values = [scores.get(name, np.nan) for _, scores in dice]
        lines += axes.plot(steps, values, color=colour, marker="." if len(steps) < 30 else "", clip_on=False)
    axes.set(title="Validation Dice", ylim=(0, 1))
    if 0 < len(names) <= LEGEND_CLASSES:
        for text in axes.legend(lines, names, loc="lower right", frameon=False).get_texts():
            text.set_parse_math(False)
