"""From probabilities on the network's pixels to labels on the scan's, working only where a class is."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from medunet_monai.preprocessing.axes import Box, span
from medunet_monai.preprocessing.slices import resize


def paint_labels(scores: Tensor, size: tuple[int, ...], labels: np.ndarray, place: Box) -> None:
    """Writes the arg-max of `scores`, resized to `size` and cut to `place`, into zeroed `labels`.

    A class wins only where it leads the background. That lead is linear in the scores, so it can be resized by itself,
    and only around the pixels where it is positive.
    """
    if size[0] < scores.shape[2] or size[1] < scores.shape[3]:
        scores = resize(scores, size)
    leads = scores[:, 1:] - scores[:, :1]
    ahead = leads.amax(0) > 0
    rows_ahead, columns_ahead = ahead.any(2).cpu().numpy(), ahead.any(1).cpu().numpy()
    present = np.flatnonzero(rows_ahead.any(1))
    if not present.size:
        return
    rows, columns = (_Axis(*sizes) for sizes in zip(scores.shape[2:], size, place, strict=True))
    whole = rows.around(rows_ahead.any(0)), columns.around(columns_ahead.any(0))
    best = scores.new_zeros(len(scores), *(part.stop - part.start for part in whole))
    winners = torch.zeros_like(best, dtype=torch.uint8 if scores.shape[1] <= 256 else torch.int32)
    for index in present.tolist():
        box = rows.around(rows_ahead[index]), columns.around(columns_ahead[index])
        lead = rows.enlarge(columns.enlarge(leads[:, index].mT, box[1]).mT, box[0])
        local = (slice(None), *(slice(a.start - b.start, a.stop - b.start) for a, b in zip(box, whole, strict=True)))
        # Classes come in rising order, so a maximum serves as a masked fill, which is many times slower.
        wins = (lead > best[local]).to(winners.dtype).mul_(index + 1)
        torch.maximum(winners[local], wins, out=winners[local])
        torch.maximum(best[local], lead, out=best[local])
    labels[:, *whole] = winners.cpu().numpy()


class _Axis:
    """Linear interpolation along one axis, as `resize` does it, for any range of the pixels in `place`."""

    def __init__(self, coarse: int, fine: int, place: slice) -> None:
        positions = ((np.arange(place.start, place.stop) + 0.5) * coarse / fine - 0.5).clip(0, coarse - 1)
        self.below, self.above = np.floor(positions).astype(int), np.ceil(positions).astype(int)
        self.weights = (positions - self.below).astype(np.float32)

    def around(self, hits: ArrayLike) -> slice:
        """The fine pixels that the span of the coarse `hits` has a share in."""
        coarse = span(hits)
        return slice(int(self.above.searchsorted(coarse.start)), int(self.below.searchsorted(coarse.stop)))

    def enlarge(self, values: Tensor, part: slice) -> Tensor:
        """Along the middle axis of three, where whole rows are copied at once."""
        below, above, weights = (
            torch.from_numpy(array[part]).to(values.device) for array in (self.below, self.above, self.weights)
        )
        values = values.contiguous()
        return values.index_select(1, below).lerp_(values.index_select(1, above), weights[:, None])
