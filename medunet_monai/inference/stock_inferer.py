"""Running an inferer that is not ours, such as MONAI's SliceInferer. It scores a whole scan at once."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.inferers import SimpleInferer, SliceInferer, SlidingWindowInferer
from monai.networks import eval_mode
from torch import nn

from medunet_monai.inference.finishing import are_class_indices
from medunet_monai.inference.steps import PartError, blaming, name_of
from medunet_monai.io.tensor import tensor_to_scan, with_voxels
from medunet_monai.networks.layers import logits_of
from medunet_monai.plan import Plan
from medunet_monai.preprocessing.planes import best_axes

_SPACING_TOLERANCE = 0.15  # less than training varies the zoom


def run_stock_inferer(
    inferer: Callable[..., Any], image: MetaTensor, network: nn.Module, plan: Plan, levels: np.ndarray | None = None
) -> MetaTensor:
    """Class scores or indices on the image's grid. `levels` receives probabilities, as uint8 (classes, I, J, K)."""
    name = name_of(inferer)
    if isinstance(inferer, SimpleInferer | SlidingWindowInferer):
        _check_slices(inferer, image, plan)
    device = next(network.parameters()).device
    with blaming(inferer), eval_mode(network):
        pred = MetaTensor(logits_of(inferer(image.to(device, torch.float32)[None], network))).as_tensor()[0].cpu()
    if pred.shape[1:] != image.shape[1:] or len(pred) not in (1, plan.classes):
        raise PartError(f"{name} gives {tuple(pred.shape)} for an image of {tuple(image.shape)}. Use another inferer.")
    if not pred.isfinite().all():
        raise PartError(f"{name} gives scores that are NaN or infinite. Check the weights and the preprocessing.")
    if len(pred) == 1 and (levels is not None or not are_class_indices(pred, plan)):
        raise PartError(f"{name} gives one channel, where a score for each class is needed. Use another inferer.")
    if levels is not None:
        levels[:] = pred.float().softmax(0).mul_(255).round_().reshape(levels.shape).numpy()
    return with_voxels(image, pred)


def _check_slices(inferer: object, image: MetaTensor, plan: Plan) -> None:
    """MONAI's inferers pass slices on as they are stored, and a network that gets them turned labels them wrongly."""
    name, axes = name_of(inferer), best_axes(tensor_to_scan(image), plan)
    if image.ndim == 4 and not isinstance(inferer, SliceInferer):
        raise PartError(f"{name} hands a volume to a 2D network. Use SliceInferer, or keep SliceStreamInferer.")
    if plan.context_mm:
        raise PartError(
            f"{name} does not add the neighbouring slices that this plan's context_mm asks for. Keep "
            'SliceStreamInferer, or train with plan_overrides {"context_mm": []}.'
        )
    across = inferer.spatial_dim if isinstance(inferer, SliceInferer) else 2
    if axes.order[1] > axes.order[2] or min(axes.signs[1:]) < 0:
        raise PartError(f'{name} does not orient slices. Add Orientationd with axcodes "RAS" to preprocessing.')
    if axes.order[0] != across:
        raise PartError(f"{name} does not cut the {axes.plane} plane. Set its spatial_dim to {axes.order[0]}.")
    if plan.spacing and not np.allclose(axes.spacing[1:], plan.spacing, rtol=_SPACING_TOLERANCE):
        pixdim = [*plan.spacing[:across], -1, *plan.spacing[across:]][: image.ndim - 1]
        raise PartError(f"{name} does not resample slices. Add Spacingd with pixdim {pixdim} to preprocessing.")
