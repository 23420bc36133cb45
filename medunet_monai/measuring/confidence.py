"""How far a predicted class can be trusted, from the network's own scores and the labels' plausibility."""

from collections.abc import Mapping, Sequence

import numpy as np

from medunet_monai.measuring.extents import Extents
from medunet_monai.plan import Plan
from medunet_monai.scan import Scan

Signals = Mapping[str, np.ndarray]  # what the inferer noted: by name, (frames, classes) numbers from 0 to 1

DOUBTFUL_BELOW = 0.5


def confidences(scan: Scan, extents: Extents, signals: Signals, findings: Sequence, plan: Plan) -> dict[int, float]:
    return {}
