"""How far a predicted class can be trusted, from the network's own scores and the labels' plausibility."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from medunet_monai.measuring.extents import Extents
from medunet_monai.measuring.findings import Finding, Kind, usual_volumes
from medunet_monai.measuring.sizes import is_volume
from medunet_monai.plan import Plan
from medunet_monai.scan import Scan

Signals = Mapping[str, np.ndarray]  # what the inferer and the clean-up noted: by name, a number for each class

# A logistic model of "Dice is at least 0.8". `scripts/benchmark_confidence.py --fit` fits it anew.
BIAS = -8.45
WEIGHTS = {"haze": -1.14, "discarded": -0.52, "odd_size": -3.71, "gaps": -1.31, "step": -3.18}
DOUBTFUL_BELOW = 0.4
_ROUND_STEP = 0.5  # of the widest section: what a round organ gains from one thick slice to the next


def is_solid_organ(scan: Scan, plan: Plan, index: int) -> bool:
    """What the model was fitted on. Vessels, cells and single slices have no usual size or shape."""
    return is_volume(scan) and index in plan.single_piece and usual_volumes(plan, index) is not None


def confidences(
    scan: Scan, extents: Extents, signals: Signals, findings: Sequence[Finding], plan: Plan
) -> dict[int, float]:
    """From 0 to 1, for each class that is present and that the inferer saw."""
    result = {}
    for index in np.flatnonzero(extents.counts).tolist() if "soft_dice" in signals else ():
        if math.isnan(value := float(signals["soft_dice"][index])):
            continue
        kinds = {finding.kind for finding in findings if finding.class_name == plan.class_names[index]}
        if Kind.WRONG_SIDE in kinds:
            value = 0.0
        elif is_solid_organ(scan, plan, index):
            signs = evidence(scan, extents, signals, plan, index, cut=Kind.CUT in kinds)
            value = (1 + math.tanh((BIAS + sum(WEIGHTS[name] * sign for name, sign in signs.items())) / 2)) / 2
        result[index] = round(value, 4)
    return result


def evidence(scan: Scan, extents: Extents, signals: Signals, plan: Plan, index: int, *, cut: bool) -> dict[str, float]:
    """Signs of a wrong solid organ, each larger for worse. The small constants keep a perfect one finite."""
    low, high = usual_volumes(plan, index) or (0, math.inf)
    volume = extents.counts[index] * scan.voxel_ml
    profiles = [areas[index].astype(float) for areas in extents.sections]
    kept = np.nan_to_num(signals["kept"][index], nan=1) if "kept" in signals else 1
    return {
        "haze": math.log(1.001 - min(signals["soft_dice"][index], 1)),
        "discarded": math.log(1.01 - min(kept, 1)),
        "odd_size": math.log(max(1, volume / max(high, 1e-9), 1 if cut else low / volume)),
        "gaps": math.log(1.02 - math.prod(map(_fullness, profiles))),
        "step": max(_step(profile, cut) for profile in profiles),
    }


def _fullness(areas: np.ndarray) -> float:
    """1 for sections that widen to one peak and narrow again, and less for each dip between two peaks."""
    without_dips = np.minimum(np.maximum.accumulate(areas), np.maximum.accumulate(areas[::-1])[::-1])
    return float(areas.sum() / without_dips.sum())


def _step(areas: np.ndarray, cut: bool) -> float:
    """How much more abruptly than a round organ's the section changes. A cut organ may end abruptly."""
    occupied = np.flatnonzero(areas)
    steps = np.abs(np.diff(areas[occupied[0] : occupied[-1] + 1] if cut else areas))
    return max(0.0, float(steps.max(initial=0) / areas.max()) - max(_ROUND_STEP, 3 / len(occupied)))
