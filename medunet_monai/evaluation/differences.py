"""How much better one network is than another, and how sure that is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from medunet_monai.evaluation.scoring import Score
from medunet_monai.evaluation.summary import patient_means

_CONFIDENCE = 0.95


@dataclass(frozen=True)
class Difference:
    mean: float = math.nan
    low: float = math.nan
    high: float = math.nan
    patients: int | None = None


def dice_difference(runs: Sequence[Sequence[Score]], baseline: Sequence[Sequence[Score]]) -> Difference:
    """Each side has the same cases' rows for each of its seeds. With one seed each, this is a paired t interval.

    Patients and seeds are crossed random effects: more patients do not average a lucky seed away, so each side's
    variance over seeds is added to that over patients. The degrees of freedom are Satterthwaite's.
    """
    scored = {(row.case, row.class_name) for run in (*runs, *baseline) for row in run if not math.isnan(row.dice)}
    if not scored:
        return Difference(patients=0)
    sides = [np.array([_dice_by_patient(run, scored) for run in side]) for side in (runs, baseline)]
    gains = sides[0].mean(axis=0) - sides[1].mean(axis=0)
    mean, patients = float(gains.mean()), len(gains)
    if patients < 2:
        return Difference(mean, patients=patients)
    parts = [(float(gains.var(ddof=1)) / patients, patients - 1)]
    parts += [(_seed_variance(side) / len(side), len(side) - 1) for side in sides if len(side) > 1]
    if not (variance := sum(part for part, _ in parts)):
        return Difference(mean, mean, mean, patients)
    freedom = 1 / sum((part / variance) ** 2 / degrees for part, degrees in parts)
    margin = float(stdtrit(freedom, (1 + _CONFIDENCE) / 2)) * math.sqrt(variance)
    return Difference(mean, mean - margin, mean + margin, patients)


def _dice_by_patient(run: Sequence[Score], scored: set[tuple[str, str]]) -> list[float]:
    """Where another run invents a class that the reference lacks, this one was right, and counts as 1."""
    rows = (row for row in run if (row.case, row.class_name) in scored)
    means = patient_means((replace(row, dice=1.0) if math.isnan(row.dice) else row for row in rows), "dice")
    return [means[patient] for patient in sorted(means)]


def _seed_variance(dice: np.ndarray) -> float:
    """Of what a seed adds to every patient alike. The rest of its luck is in the variance over patients already."""
    seeds, patients = dice.shape
    residuals = dice - dice.mean(axis=0) - dice.mean(axis=1, keepdims=True) + dice.mean()
    noise = (residuals**2).sum() / ((seeds - 1) * (patients - 1))
    return max(0.0, float(dice.mean(axis=1).var(ddof=1) - noise / patients))
