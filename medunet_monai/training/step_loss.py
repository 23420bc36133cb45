"""Between a network's output and any loss: several heads, and labels that leave something unknown."""

from collections.abc import Callable, Sequence

import torch
from monai.losses import DeepSupervisionLoss
from torch import Tensor
from torch.nn import functional as F

UNKNOWN = -1  # the label of a pixel that was not labelled
_NEVER = -40.0  # a logit whose probability rounds to nothing


def step_loss(
    loss: Callable[..., Tensor], output: Tensor | Sequence[Tensor], label: Tensor, unknown_classes: Tensor | None = None
) -> Tensor:
    """`output` holds logits or, with deep supervision, those of several heads, of which each counts half the last.

    `unknown_classes` is (B, C) of bool, or None where all labels are complete: then the loss gets them as they are.
    """
    if isinstance(output, Tensor):
        output = output.unbind(1) if output.ndim == 5 else [output]
    size = label.shape[2:]
    heads = [h.float() if h.shape[2:] == size else F.interpolate(h.float(), size, mode="bilinear") for h in output]
    if unknown_classes is not None:
        heads, label = [only_what_is_known(head, label, unknown_classes) for head in heads], label.clamp(min=0)
    if isinstance(loss, DeepSupervisionLoss):
        return loss(heads, label)
    if len(heads) == 1:
        return loss(heads[0], label)
    shares = [0.5**depth for depth in range(len(heads))]
    return torch.stack(
        [share * loss(head, label).mean() for share, head in zip(shares, heads, strict=True)]
    ).sum() / sum(shares)


def only_what_is_known(logits: Tensor, label: Tensor, unknown_classes: Tensor) -> Tensor:
    """Logits on which a softmax loss cannot blame the network for what the labels leave open.

    A sample's unknown classes join its background, whose probability becomes their sum. An unknown pixel becomes
    sure background, through which no gradient flows.
    """
    unknown = unknown_classes[:, 1:, None, None]
    organs = logits[:, 1:]
    pooled = torch.cat([logits[:, :1], organs.masked_fill(~unknown, -torch.inf)], dim=1).logsumexp(1, keepdim=True)
    merged = torch.cat([pooled, torch.where(unknown, pooled.detach() + _NEVER, organs)], dim=1)
    sure_background = F.pad(logits.new_zeros(1), (0, organs.shape[1]), value=_NEVER)[:, None, None]
    return torch.where(label == UNKNOWN, sure_background, merged)
