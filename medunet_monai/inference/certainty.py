"""Signs of how sure the network is of each class, gathered from the slices' scores as they stream past."""

from collections import deque
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

Measures = dict[str, np.ndarray]
_HAZE = 0.02  # fainter probabilities cover the whole image, and would only measure its size
_SUMS = ("area", "mass", "mass_inside", "shared", "paired", "spikes")


class Certainty:
    """Each measure runs from 0 to 1 for each class, and is NaN for the background and for a class that was not seen.

    - `soft_dice`: between a class's probabilities and its own hard mask.
    - `neighbour_dice`: between its masks on consecutive scored slices.
    - `steadiness`: 1 less the pixels, as a share of its area, on which a slice contradicts both its neighbours.
    """

    def __init__(self, classes: int, device: torch.device) -> None:
        self._sums = {name: torch.zeros(classes - 1, device=device) for name in _SUMS}

    def watch(self, stream: Iterator[Tensor]) -> Iterator[Tensor]:
        """Passes on each slice's probabilities (classes, rows, columns)."""
        masks = deque[Tensor](maxlen=3)
        for scores in stream:
            probabilities = scores[1:]
            masks.append((probabilities - 0.5).sign_().relu_())  # as floats, which torch sums far faster
            self._add("area", masks[-1])
            self._add("mass", torch.threshold(probabilities, _HAZE, 0))
            self._add("mass_inside", probabilities * masks[-1])
            if len(masks) > 1:
                self._add("shared", masks[-1] * masks[-2])
                self._add("paired", masks[-1] + masks[-2])
            if len(masks) > 2:
                self._add("spikes", (masks[1] - masks[0]).mul_(masks[1] - masks[2]))
            yield scores

    def _add(self, name: str, values: Tensor) -> None:
        self._sums[name] += values.sum((1, 2))

    def measures(self) -> Measures:
        sums = self._sums
        area = sums["area"].where(sums["area"] > 0, torch.nan)
        measures = {
            "soft_dice": 2 * sums["mass_inside"] / (sums["mass"] + area),
            "neighbour_dice": 2 * sums["shared"] / sums["paired"],
            "steadiness": (1 - sums["spikes"] / area).clamp(min=0),
        }
        return {name: np.array([np.nan, *values.tolist()]) for name, values in measures.items()}
