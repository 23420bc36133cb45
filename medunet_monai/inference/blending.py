"""Averaging scores across slices, while the slices stream past."""

from collections import deque
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

_REACH = 2.2  # standard deviations
_MOST_NEIGHBOURS = 16  # scored slices on each side, which bounds the memory for very thin slices


class BlendedScores:
    """A Gaussian of `sigma` slices over `scores`, which has an item for each of the rising indices in `scored`.

    Asked for runs of slices in rising order, scored or not, it keeps only the scores that it will need again.
    """

    def __init__(self, scores: Iterator[Tensor], scored: np.ndarray, sigma: float) -> None:
        self.scored, self.sigma = scored, sigma
        self.reach = int(min(_REACH * sigma, _MOST_NEIGHBOURS * np.diff(scored).max(initial=1)))
        self._scores, self._kept, self._taken = scores, deque[Tensor](), 0

    def __call__(self, slices: np.ndarray) -> Tensor:
        start, stop = np.searchsorted(self.scored, (slices[0] - self.reach, slices[-1] + self.reach + 1)).tolist()
        while len(self._kept) > max(0, self._taken - start):
            self._kept.popleft()
        self._kept.extend(next(self._scores) for _ in range(stop - self._taken))
        self._taken = stop
        if not self.reach:
            return torch.stack(tuple(self._kept))
        gaps = slices[:, None] - self.scored[start:stop]
        weights = np.exp(-0.5 * (gaps / self.sigma) ** 2) * (abs(gaps) <= self.reach)
        weights /= weights.sum(axis=1, keepdims=True)
        # Added one by one: stacking the kept scores for a product would copy them again for every run.
        blended = self._kept[0].new_zeros(len(slices), *self._kept[0].shape)
        for row, column in np.argwhere(weights).tolist():
            blended[row].add_(self._kept[column], alpha=weights[row, column])
        return blended
