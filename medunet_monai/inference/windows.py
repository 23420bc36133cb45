"""Class probabilities for slices of any size."""

import math

from monai.inferers import sliding_window_inference
from torch import Tensor
from torch.nn import functional as F

from medunet_monai.inference.engines import Engine
from medunet_monai.plan import SIZE_MULTIPLE, Plan

_OVERLAP = 64  # pixels
_WINDOWS_AT_ONCE = 16


def _rounded_up(size: float) -> int:
    return math.ceil(size / SIZE_MULTIPLE) * SIZE_MULTIPLE


def _even_tile(size: int, largest: int, overlap: int) -> int:
    """The smallest tile that covers `size` in as few steps as the largest would."""
    count = max(1, math.ceil((size - overlap) / (largest - overlap)))
    return min(size, _rounded_up((size + (count - 1) * overlap) / count))


def slice_probabilities(slices: Tensor, engine: Engine, plan: Plan) -> Tensor:
    """Whole slices where they fit the plan's tile, and blended sliding windows where they do not."""
    height, width = slices.shape[2:]
    # A network has never seen its padding much nearer to the centre than in a training window.
    size = [_rounded_up(max(have, 0.75 * trained)) for have, trained in zip((height, width), plan.window, strict=True)]
    top, left = (size[0] - height) // 2, (size[1] - width) // 2
    padded = F.pad(slices, [left, size[1] - width - left, top, size[0] - height - top])
    overlap = min(_OVERLAP, min(plan.tile) // 2)
    tile = [_even_tile(have, largest, overlap) for have, largest in zip(size, plan.tile, strict=True)]
    if tile == size:
        logits = engine(padded)
    else:
        shares = [(overlap - 0.5) / side if side < have else 0.0 for side, have in zip(tile, size, strict=True)]
        logits = sliding_window_inference(padded, tile, _WINDOWS_AT_ONCE, engine, overlap=shares, mode="gaussian")  # type: ignore[assignment]
    return logits[:, :, top : top + height, left : left + width].softmax(1)
