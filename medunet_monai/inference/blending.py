"""Averaging each slice's scores with its neighbours', while slices stream past."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

_REACH = 2.2  # standard deviations
_MOST_NEIGHBOURS = 16  # on each side, which bounds the memory for very thin slices


class BlendedScores:
    """A Gaussian of `sigma` slices over `score`'s results, which exist for the slices in `extent`.

    Asked for runs of slices in rising order, it scores each slice once and keeps only those that it will need again.
    """

    def __init__(self, score: Callable[[np.ndarray], Tensor], extent: slice, sigma: float) -> None:
        self.score, self.extent, self.sigma = score, extent, sigma
        self.reach = int(min(_REACH * sigma, _MOST_NEIGHBOURS))
        self._kept: dict[int, Tensor] = {}

    def __call__(self, slices: np.ndarray) -> Tensor:
        if not self.reach:
            return self.score(slices)
        near = range(max(self.extent.start, slices[0] - self.reach), min(self.extent.stop, slices[-1] + self.reach + 1))
        self._kept = {index: scores for index, scores in self._kept.items() if index >= near.start}
        if missing := [index for index in near if index not in self._kept]:
            self._kept |= zip(missing, self.score(np.array(missing)), strict=True)
        scores = torch.stack([self._kept[index] for index in near])
        gaps = torch.from_numpy(slices[:, None] - np.array(near)).to(scores)
        weights = (-0.5 * (gaps / self.sigma) ** 2).masked_fill(gaps.abs() > self.reach, -torch.inf).softmax(1)
        return torch.tensordot(weights, scores, dims=1)
