"""Labels made by trained weights for scans that have none, with what stays doubtful marked to be ignored."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy import ndimage
from torch import nn

from medunet_monai.devices import mixed_precision
from medunet_monai.preprocessing.intensity import BRIGHTEST, body_range
from weights.volumes import CT_WINDOW, IGNORE, KIDNEYS, MM, ORGANS, Volume, closed, largest_piece

_ORGAN, _DOUBT = 0.42, 0.1  # probabilities. Weights under-segment scans unlike their training data
_DOUBT_REACH_MM = 10  # beyond this lie the heart, stomach and gallbladder, which must be taught as background
_DARKER_HU = 32
_SLICES_AT_ONCE = 8
_STRIDE, _BLEND = 2, 1.3  # in slices: between those that are scored, and the deviation of their blending


def _is_ct(image: np.ndarray) -> bool:
    return image.min() < -500


def scaled(image: np.ndarray) -> np.ndarray:
    low, high = CT_WINDOW if _is_ct(image) else body_range(image.ravel())
    return ((image - low) / (high - low)).clip(0, 1 if _is_ct(image) else BRIGHTEST).astype(np.float32)


@torch.inference_mode()
def probabilities(image: np.ndarray, networks: Sequence[nn.Module], votes: Mapping[int, float]) -> np.ndarray:
    """(classes, *image.shape), averaged over planes by `votes`. The networks take turns from slice to slice."""
    total = np.zeros((1 + len(ORGANS), *image.shape), np.float32)
    for axis, vote in votes.items():
        slices = torch.from_numpy(scaled(image)).movedim(axis, 0)[::_STRIDE, None]
        scores = torch.empty(len(slices), len(total), *slices.shape[2:])
        for turn, network in enumerate(networks):
            network.eval().to(memory_format=torch.channels_last)
            for indices in torch.arange(len(slices))[turn :: len(networks)].split(_SLICES_AT_ONCE):
                with mixed_precision(slices.device, "auto", training=False):
                    scores[indices] = network(slices[indices]).float().softmax(1)
        apart = torch.arange(image.shape[axis])[:, None] - _STRIDE * torch.arange(len(slices))
        blended = torch.tensordot((-0.5 * (apart / _BLEND) ** 2).clamp(min=-30).softmax(1), scores, dims=1)
        total += vote * blended.movedim(0, axis + 1).numpy()
    return total


def labelled(
    volume: Volume, scores: np.ndarray, organs: Sequence[int] = ORGANS, surely_outside_hu: float = -20
) -> Volume:
    """Adds `organs` to the volume's labels. A lesion that an organ surrounds is part of it."""
    labels, flat = volume.labels.squeeze().copy(), scores.squeeze()
    doubtful = np.zeros(labels.shape, bool)
    hu = ndimage.gaussian_filter(volume.image.squeeze(), 0.8) if _is_ct(volume.image) else None
    for organ in organs:
        mask = flat[organ] > _ORGAN
        if hu is not None and organ not in KIDNEYS and mask.any():
            # Fluid and bowel beside these even organs are darker. Outlines are too, so they grow back.
            core = ndimage.binary_opening(mask & (hu > np.median(hu[mask]) - _DARKER_HU), iterations=2)
            mask &= ndimage.binary_dilation(core, iterations=2)
        if (mask := largest_piece(mask)).any():
            labels[ndimage.binary_fill_holes(closed(mask, 5)) & (labels == 0)] = organ
            near = ndimage.distance_transform_edt(~mask) * MM < _DOUBT_REACH_MM
            doubtful |= near & (flat[organ] > _DOUBT) | closed(mask, 12)
    if hu is not None:
        doubtful &= hu > surely_outside_hu
    # The opening spares the thin rim of doubt around every outline, which would otherwise go untaught.
    labels[ndimage.binary_opening(doubtful & (labels == 0))] = IGNORE
    return replace(volume, labels=labels.reshape(volume.labels.shape))
