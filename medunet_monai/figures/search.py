"""A search for settings, as one picture: Dice by trial, and against each setting."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from medunet_monai.io.atomic import atomic_path

_MARKS = {
    "complete": {"color": "navy", "marker": "o", "label": "finished"},
    "pruned": {"color": "grey", "marker": "x", "label": "stopped early"},
}


def write_search(trials: Sequence[Sequence[Any]], space: Mapping[str, tuple[float, float, bool]], path: Path) -> None:
    """Each trial is its number, its state, its Dice, and then its value for each setting of `space`."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figure = Figure(figsize=(2.6 * (1 + len(space)), 3.2), layout="constrained")
    panels = figure.subplots(1, 1 + len(space), sharey=True, squeeze=False)[0]
    best = max((trial for trial in trials if trial[1] == "complete"), key=lambda trial: trial[2])
    for axes, name, column in zip(panels, ["trial", *space], [0, *range(3, 3 + len(space))], strict=True):
        for state, mark in _MARKS.items():
            shown = [trial for trial in trials if trial[1] == state and None not in (trial[2], trial[column])]
            axes.scatter([trial[column] for trial in shown], [trial[2] for trial in shown], **mark)
        axes.scatter(best[column], best[2], s=160, facecolors="none", edgecolors="darkorange", label="best")
        axes.set(xlabel=name, xscale="log" if name in space and space[name][2] else "linear")
        axes.grid(alpha=0.25)
    panels[0].set_ylabel("Validation Dice")
    panels[0].xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    with atomic_path(path) as partial:
        figure.savefig(partial, format="png", dpi=110)
