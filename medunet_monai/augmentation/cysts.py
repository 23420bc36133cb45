"""Cysts, which many adults have and healthy training patients do not."""

import torch
from torch.nn import functional as F

from medunet_monai.augmentation.painting import (
    PIXELS,
    between,
    blob,
    pixel_places,
    point_in,
    random_organ,
    softened,
    weighted_mean,
)
from medunet_monai.augmentation.random_batch import (
    Batch,
    BatchTransform,
    chance,
    check_prob,
    smooth_field,
    uniform,
)
from medunet_monai.preprocessing.intensity import AIR, BRIGHTEST

_RADII = (0.02, 0.1)  # of the window's longer side
_CONTRAST = (1.3, 2.6)  # the brighter grey over the darker, of the cyst and its organ
_ENCLOSED = 0.8  # a cyst with more than this share inside its organ is part of the organ


class RandCystd(BatchTransform):
    """Draws a round, even patch, darker or brighter than an organ, in it or on its edge.

    One that the organ encloses keeps the organ's label, and one that bulges out is background. It takes body-scaled
    slices, before any change of contrast.
    """

    def __init__(self, *, prob: float = 0.3) -> None:
        self.prob = check_prob(prob)

    def __call__(self, data: Batch) -> Batch:
        image, label = data["image"], data["label"]
        places, organ = pixel_places(image), random_organ(label[:, :1])
        radius = between(image, *_RADII) * max(image.shape[2:])
        root = point_in(organ, places)
        outward = F.normalize(root - weighted_mean(places, organ), dim=1)
        centre = root + outward * radius * uniform(image, 0, 1.2)
        body = F.max_pool2d((image[:, :1] > AIR).float(), 5, 1, 2)
        cyst = blob(places - centre, radius) * body * (chance(image, self.prob) & (organ.sum(PIXELS, keepdim=True) > 0))

        ratio = between(image, *_CONTRAST) ** torch.where(chance(image, 0.5), 1, -1)
        grey = (weighted_mean(image, organ) * ratio).clamp(max=BRIGHTEST)
        grain = softened(torch.randn_like(cyst)) * uniform(image, 0, 0.15)
        filling = grey * (1 + grain + smooth_field(image, image.shape[2:], knots=12) * uniform(image, 0, 0.15))
        bulges = weighted_mean(organ, cyst) < _ENCLOSED
        lost = bulges & (cyst > 0.5) & (label > 0)
        return {**data, "image": torch.lerp(image, filling, cyst), "label": label * ~lost}
