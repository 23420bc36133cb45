"""Random changes of shape and field of view."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from medunet_monai.augmentation.random_batch import (
    Batch,
    BatchTransform,
    chance,
    check_prob,
    log_uniform,
    smooth_field,
    uniform,
)
from medunet_monai.plan import PLANES, Plan


class RandWindowd(BatchTransform):
    """Takes the plan's window around each sample's "centre": turned, zoomed, stretched and warped in one resampling.

    It mirrors only the axes in `plan.flips`. Where both may be mirrored, it also turns by any quarter.
    `elastic` is the largest shift as a share of the window. Under `plan.any_roll`, a share `roll_prob` of the axial
    windows turn by any angle.
    """

    def __init__(
        self,
        *,
        plan: Plan,
        prob: float = 0.8,
        degrees: float = 20,
        zoom: float = 1.3,
        stretch: float = 1.12,
        elastic: float = 0.04,
        roll_prob: float = 0.15,
    ) -> None:
        self.plan, self.prob, self.degrees = plan, prob, degrees
        self.zoom, self.stretch, self.elastic = zoom, stretch, elastic
        self.roll_prob = check_prob(roll_prob, "roll_prob")

    def __call__(self, data: Batch) -> Batch:
        image = data["image"].float()
        rows, columns = self._offsets(image, data.get("plane"))
        centre = data["centre"][:, :, None, None]
        grid = torch.stack(
            [(columns + centre[:, 1]) * (2 / image.shape[3]) - 1, (rows + centre[:, 0]) * (2 / image.shape[2]) - 1], -1
        )
        return {
            **data,
            "image": F.grid_sample(image, grid, mode="bilinear", align_corners=False),
            "label": F.grid_sample(data["label"].float(), grid, mode="nearest", align_corners=False).long(),
        }

    def _offsets(self, image: Tensor, plane: Tensor | None) -> tuple[Tensor, Tensor]:
        """Where each pixel of the window lies, from its centre."""
        height, width = self.plan.window
        warped = chance(image, self.prob, 1, 1)
        shift = smooth_field(image, (height, width), knots=5, channels=2) * uniform(image, 0, self.elastic * height)
        zoom = log_uniform(image, self.zoom, 1, 1)
        along = []
        for axis, size in enumerate((height, width)):
            steps = torch.arange(size, device=image.device) - (size - 1) / 2
            straight = steps[:, None] if axis == 0 else steps
            bent = (straight + shift[:, axis]) * zoom * log_uniform(image, self.stretch, 1, 1)
            offsets = torch.where(warped, bent, straight)
            along.append(
                torch.where(chance(image, 0.5, 1, 1), -offsets, offsets) if axis in self.plan.flips else offsets
            )
        angle = uniform(image, -1, 1, 1, 1) * math.radians(self.degrees) * warped
        if len(set(self.plan.flips)) == 2:
            angle = angle + chance(image, 0.5, 1, 1) * (math.pi / 2)
        if self.plan.any_roll:
            axial = self.plan.plane == "axial" if plane is None else plane.view(-1, 1, 1) == PLANES.index("axial")
            angle = angle + uniform(image, -math.pi, math.pi, 1, 1) * (chance(image, self.roll_prob, 1, 1) & axial)
        cos, sin = angle.cos(), angle.sin()
        return cos * along[0] - sin * along[1], sin * along[0] + cos * along[1]


class RandFieldOfViewd(BatchTransform):
    """Blanks up to `most` of the window from each side, as a tight field of view does."""

    def __init__(self, *, prob: float = 0.25, most: float = 0.35) -> None:
        self.prob, self.most = prob, most

    def __call__(self, data: Batch) -> Batch:
        image = data["image"]
        margins = uniform(image, -self.most / 3, self.most, 4, 1, 1) * chance(image, self.prob)
        rows = torch.linspace(0, 1, image.shape[2], device=image.device)[:, None]
        columns = torch.linspace(0, 1, image.shape[3], device=image.device)
        top, bottom, left, right = margins.split(1, dim=1)
        kept = ((rows >= top) & (rows <= 1 - bottom)) & ((columns >= left) & (columns <= 1 - right))
        return {**data, "image": image * kept, "label": data["label"] * kept}
