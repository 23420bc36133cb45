"""The generalized-Dice + focal loss: equations 1 to 3 of the MEDU-Net+ paper."""

import torch
from torch import Tensor, nn

_VOLUME_POWERS = {"square": 2, "simple": 1, "uniform": 0}


class GDLFocalLoss(nn.Module):
    """λ·GDL + (1 − λ)·focal, of logits (B, C, H, W) and class indices (B, 1, H, W). Defaults are the paper's.

    `alpha` weighs foreground pixels and 1 − `alpha` the background; None weighs all by 1.
    `w_type` weighs a class in the GDL by 1/volume² (`square`), 1/volume (`simple`) or 1 (`uniform`).
    For that, its volume counts as at least `min_share` of the batch, so that an organ's tip cannot rule a step.
    """

    def __init__(
        self,
        *,
        lambda_gdl: float = 0.1,
        alpha: float | None = 0.75,
        gamma: float = 2.0,
        w_type: str = "square",
        min_share: float = 0.0,
    ) -> None:
        super().__init__()
        if not 0 <= lambda_gdl <= 1 or not 0 <= (alpha or 0) <= 1 or gamma < 0:
            raise ValueError(f"Need lambda_gdl and alpha in [0, 1] and gamma ≥ 0, not {lambda_gdl}, {alpha}, {gamma}.")
        if w_type not in _VOLUME_POWERS:
            raise ValueError(f"w_type must be one of {', '.join(_VOLUME_POWERS)}, not {w_type!r}.")
        if not 0 <= min_share <= 1:
            raise ValueError(f"min_share must be in [0, 1], not {min_share}.")
        self.min_share = min_share
        self.lambda_gdl, self.alpha, self.gamma, self.w_type = lambda_gdl, alpha, gamma, w_type

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        if input.shape[1] < 2 or target.shape != (input.shape[0], 1, *input.shape[2:]):
            raise ValueError(
                "Need logits (B, C, H, W) with C ≥ 2 and class indices (B, 1, H, W), "
                f"not {tuple(input.shape)} and {tuple(target.shape)}."
            )
        # In fp32 whatever the network ran in, and class-major, which a softmax over few classes is far faster on.
        log_p = input.to(torch.promote_types(input.dtype, torch.float32)).contiguous().flatten(2).log_softmax(1)
        classes = target.flatten(2).long()
        dice = self._generalized_dice(log_p.exp(), classes)
        return self.lambda_gdl * dice + (1 - self.lambda_gdl) * self._focal(log_p.gather(1, classes), classes)

    def _generalized_dice(self, p: Tensor, classes: Tensor) -> Tensor:
        truth = classes == torch.arange(p.shape[1], device=p.device)[:, None]
        volumes = truth.sum((0, 2)).to(p.dtype)
        # An absent class takes the largest weight among those present. Some class is present, so no smoothing.
        smallest = volumes.masked_fill(volumes == 0, torch.inf).min().clamp(min=self.min_share * classes.numel())
        weights = (smallest / volumes.clamp(min=smallest)) ** _VOLUME_POWERS[self.w_type]
        return 1 - 2 * (weights * (p * truth).sum((0, 2))).sum() / (weights * (p.sum((0, 2)) + volumes)).sum()

    def _focal(self, true_log_p: Tensor, classes: Tensor) -> Tensor:
        loss = -true_log_p
        if self.gamma:
            # The floor keeps the gradient finite at p = 1 when gamma < 1.
            loss = loss * (-true_log_p.expm1()).clamp(min=1e-12) ** self.gamma
        if self.alpha is not None:
            loss = loss * torch.where(classes > 0, self.alpha, 1 - self.alpha)
        return loss.mean()
