"""Class probabilities for slices of any size."""

import math

from monai.inferers import sliding_window_inference
from torch import Tensor
from torch.nn import functional as F

from medunet_monai.errors import InputError
from medunet_monai.inference.backends.choice import Backend
from medunet_monai.plan import Plan

_OVERLAP = 64  # pixels
_WINDOWS_AT_ONCE = 16
_LEAST_OF_A_WINDOW = 0.75  # a network has never seen its padding much nearer to the centre than in a training window


def slice_probabilities(slices: Tensor, backend: Backend, plan: Plan) -> Tensor:
    """Whole slices where they fit the plan's tile, and blended sliding windows where they do not."""
    height, width = slices.shape[2:]
    size, tile, overlap = _layout((height, width), plan)
    top, left = (size[0] - height) // 2, (size[1] - width) // 2
    padded = F.pad(slices, [left, size[1] - width - left, top, size[0] - height - top])
    if tile == size:
        logits = backend(padded)
    else:
        shares = [(overlap - 0.5) / side if side < have else 0.0 for side, have in zip(tile, size, strict=True)]
        logits = sliding_window_inference(padded, tile, _WINDOWS_AT_ONCE, backend, overlap=shares, mode="gaussian")  # type: ignore[assignment]
    probabilities = logits[:, :, top : top + height, left : left + width].softmax(1)
    if probabilities[:, 0].sum().isnan():  # one NaN or infinite logit makes its whole pixel NaN
        raise InputError(
            "the network's scores for it are not numbers. Its weights may be damaged, or the pre-processing may have "
            "made NaN. If neither, pass --precision fp32."
        )
    return probabilities


def _layout(shape: tuple[int, int], plan: Plan) -> tuple[list[int], list[int], int]:
    """The size to pad a slice to, the size of the tiles that cover it, and their overlap."""
    if plan.fixed_window:
        size = [max(have, trained) for have, trained in zip(shape, plan.window, strict=True)]
        return size, list(plan.window), min(_OVERLAP, min(plan.window) // 2)

    def rounded_up(length: float) -> int:
        return math.ceil(length / plan.size_multiple) * plan.size_multiple

    def even_tile(length: int, largest: int) -> int:
        """The smallest tile that covers `length` in as few steps as the largest would."""
        count = max(1, math.ceil((length - overlap) / (largest - overlap)))
        return min(length, rounded_up((length + (count - 1) * overlap) / count))

    overlap = min(_OVERLAP, min(plan.tile) // 2)
    size = [rounded_up(max(have, _LEAST_OF_A_WINDOW * side)) for have, side in zip(shape, plan.window, strict=True)]
    return size, [even_tile(have, largest) for have, largest in zip(size, plan.tile, strict=True)], overlap
