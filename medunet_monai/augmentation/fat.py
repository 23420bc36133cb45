"""More fat than the training patients have, so that a network does not take fat in an organ's place for the organ."""

import torch
from torch import Tensor
from torch.nn import functional as F

from medunet_monai.augmentation.painting import PIXELS, random_organ, softened, weighted_mean
from medunet_monai.augmentation.random_batch import Batch, BatchTransform, chance, check_prob, smooth_field, uniform
from medunet_monai.preprocessing.intensity import AIR

_LARGEST_ORGAN = 0.08  # of the window: more than a spleen's slice, and less than most of a liver's
_LEAST_CONTRAST = 1.2  # the brighter grey over the darker
_TEXTURE_KNOTS = (8, 30, 80)
_UNDER_SKIN = (3, 7)  # from and to this depth, in pixels
_SKIN_REACH = 0.15  # of the window: the coils shade fat near the organ as they would shade it in the organ's place


def _under_skin(image: Tensor) -> Tensor:
    """A band that follows the body's outline. The window's edge is not skin."""
    tissue = (image[:, :1] > AIR / 2).float()
    depths = []
    for axis in PIXELS:
        passed = tissue.cumsum(axis)
        left = passed.narrow(axis, -1, 1) - passed + 1
        depths += [passed + 1e3 * tissue.narrow(axis, 0, 1), left + 1e3 * tissue.narrow(axis, -1, 1)]
    depth = torch.stack(depths).amin(0)
    return tissue * (depth > _UNDER_SKIN[0]) * (depth <= _UNDER_SKIN[1])


def _texture(image: Tensor) -> Tensor:
    fields = (smooth_field(image, image.shape[2:], knots=knots) * uniform(image, 0, 0.1) for knots in _TEXTURE_KNOTS)
    return uniform(image, 0.85, 1.25) * sum(fields, torch.ones_like(image))


def _with_decoys(image: Tensor, label: Tensor, prob: float) -> Tensor:
    """Organs as even, and slices as grainy, as drawn fat. Without them a network takes that texture for fat."""
    organ = random_organ(label)
    evened = softened(organ) * uniform(image, 0.4, 1.3).clamp(max=1) * chance(image, prob)
    filling = weighted_mean(image, organ[:, :1]) * _texture(image)
    image = torch.lerp(image, filling, evened.repeat_interleave(image.shape[1] // label.shape[1], dim=1))
    grain = smooth_field(image, image.shape[2:], knots=_TEXTURE_KNOTS[-1]) * uniform(image, 0, 0.15)
    return image * (1 + grain * chance(image, prob))


class RandFatd(BatchTransform):
    """Shrinks a small organ, or with probability `vanish` removes it, and fills its place with the grey under the skin.

    A share `decoy` of the slices get fat's texture elsewhere, and keep their labels. It takes body-scaled slices,
    before any change of contrast.
    """

    def __init__(self, *, prob: float = 0.6, vanish: float = 0.45, decoy: float = 0.35) -> None:
        self.prob, self.vanish = check_prob(prob), check_prob(vanish, "vanish")
        self.decoy = check_prob(decoy, "decoy")

    def __call__(self, data: Batch) -> Batch:
        label = data["label"]
        image = _with_decoys(data["image"], label, self.decoy)
        channels = image.shape[1] // label.shape[1]
        rows, columns = (torch.linspace(-1, 1, size, device=image.device) for size in image.shape[2:])
        places = torch.stack(torch.meshgrid(columns, rows, indexing="xy"))[None]

        organ, skin = random_organ(label, largest=_LARGEST_ORGAN), _under_skin(image)
        others = (label != 0) * (1 - organ)
        centre = weighted_mean(places, organ[:, :1])
        distance = (places - centre).square().sum(1, keepdim=True).sqrt()
        fat = weighted_mean(image, skin * (-distance / _SKIN_REACH).exp())
        # Fat that looks like the organ would teach the network to doubt the organ.
        own = weighted_mean(image, organ[:, :1])
        greys = fat[:, :1], own[:, :1]
        distinct = torch.maximum(*greys) > _LEAST_CONTRAST * torch.minimum(*greys)
        organ = organ * (chance(image, self.prob) & distinct & (skin.sum(PIXELS, keepdim=True) > image.shape[2]))

        vacated = softened((softened(organ) > 0).float()) * (1 - others)
        grid = (centre + (places - centre) * uniform(image, 1.1, 2.2)).permute(0, 2, 3, 1)
        shrunk, remains = (F.grid_sample(maps, grid, align_corners=True) for maps in (image, organ))
        remains = remains * organ * ~chance(image, self.vanish)
        # Some vanished organs keep their texture and outline, so that nothing but their grey tells.
        regreyed = chance(image, 0.35) & (remains.sum((1, 2, 3), keepdim=True) == 0)
        vacated = torch.where(regreyed, softened(organ), vacated)
        filling = torch.where(regreyed, fat + (image - own) * uniform(image, 0.3, 1), fat * _texture(image))
        inside = torch.lerp(filling.clamp(min=0), shrunk, softened(remains).repeat_interleave(channels, dim=1))
        return {
            **data,
            "image": torch.lerp(image, inside, vacated.repeat_interleave(channels, dim=1)),
            "label": label * (organ - remains < 0.5),
        }
