"""The CHAOS challenge's four measures and its score (Kavur et al., Medical Image Analysis 69, 2021)."""

import numpy as np

from medunet_monai.metrics.overlap import confusion, overlap_scores
from medunet_monai.metrics.surface import border_distances

_LEAST_DICE = 0.8
_WORST = {"ravd": 5.0, "assd": 15.0, "mssd": 60.0}  # percent, mm and mm: each earns no points from here on


def chaos_measures(
    predicted: np.ndarray, reference: np.ndarray, axes: np.ndarray, *, unknown: np.ndarray | None = None
) -> dict[str, float]:
    """Dice, RAVD in percent, ASSD and MSSD in mm, and the score out of 100, for two boolean masks."""
    found, true = np.count_nonzero(predicted), np.count_nonzero(reference)
    distances = border_distances(predicted, reference, axes, open_ended=True, unknown=unknown)
    with np.errstate(divide="ignore", invalid="ignore"):
        ravd = float(100 * np.divide(abs(found - true), true))
    measures = {
        "dice": float(overlap_scores(confusion(predicted, reference, 2))["dice"][1]),
        "ravd": ravd,
        "assd": distances.mean(),
        "mssd": distances.largest(),
    }
    if (found or true) and np.isnan(measures["assd"]):  # a mask that fills the volume has no border either
        measures["assd"] = measures["mssd"] = 0.0 if found == true else np.inf
    return {**measures, "chaos_score": chaos_score(measures)}


def chaos_score(measures: dict[str, float]) -> float:
    dice = 0 if measures["dice"] < _LEAST_DICE else measures["dice"]
    points = [dice, *(1 - measures[name] / worst for name, worst in _WORST.items())]
    return float(100 * np.maximum(points, 0).mean())
