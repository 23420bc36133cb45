"""A config's `postprocessing` applied to a prediction, and the way back to the scan's own grid."""

from dataclasses import replace

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import (
    Activationsd,
    AsDiscreted,
    FillHolesd,
    KeepLargestConnectedComponentd,
    LabelFilterd,
    RemoveSmallObjectsd,
)

from medunet_monai.inference.grids import Grid
from medunet_monai.inference.steps import (
    Item,
    PartError,
    Step,
    allow_missing_label,
    is_foreign,
    name_of,
    run_foreign,
    steps_of,
)
from medunet_monai.io.tensor import scan_to_tensor, with_voxels
from medunet_monai.plan import Plan
from medunet_monai.preprocessing.transforms import SCAN

_WANT_LABELS = (FillHolesd, KeepLargestConnectedComponentd, LabelFilterd, RemoveSmallObjectsd)


def postprocess(postprocessing: Step | None, item: Item, plan: Plan) -> Item:
    """The item with class indices on the scan's grid under "pred"."""
    for step in steps_of(postprocessing):
        item = postprocessing_step(step, item, plan)
    labels, scan = _as_labels(item, plan), item[SCAN]
    voxels = Grid.of(labels).onto(Grid.of(scan), labels.as_tensor().numpy())
    return item | {"pred": scan_to_tensor(replace(scan, voxels=voxels))}


def postprocessing_step(step: Step, item: Item, plan: Plan) -> Item:
    allow_missing_label(step, item)
    if not is_foreign(step):
        labels, image = _as_labels(item, plan), item["image"]
        if not Grid.of(image).matches(Grid.of(labels)):  # after Invertd; clean-up looks at both
            image = with_voxels(labels, Grid.of(image).onto(Grid.of(labels), image.as_tensor().cpu().numpy()))
        return step(item | {"pred": labels, "image": image}) | {"image": item["image"]}
    if "pred" in getattr(step, "keys", ()):
        _check_kind(step, item)
    item = run_foreign(step, item, "pred")
    values = item["pred"].as_tensor()
    if len(values) not in (1, plan.classes):
        raise PartError(f"{name_of(step)} gives {len(values)} channels for {plan.classes} classes. Change it.")
    if len(values) == 1 and not are_class_indices(values, plan):
        advice = "Where it resamples, choose nearest-neighbour interpolation; else remove it."
        raise PartError(f"{name_of(step)} gives values that are not this bundle's class indices. {advice}")
    return item


def are_class_indices(values: torch.Tensor, plan: Plan) -> bool:
    array = values.cpu().numpy()
    whole = array.dtype.kind != "f" or np.array_equal(array, array.round())
    return bool(whole and array.min() >= 0 and array.max() < plan.classes)


def restored_probabilities(levels: np.ndarray, item: Item) -> np.ndarray:
    """From the prepared image's grid to the scan's. What pre-processing cut away is background."""
    restored = Grid.of(item["image"]).onto(Grid.of(item[SCAN]), levels)
    if not np.may_share_memory(restored, levels):
        restored[0][~restored.any(axis=0)] = 255
    return restored


def _has_channel_per_class(item: Item, plan: Plan) -> bool:
    """Scores or a one-hot map. A scan with several frames has a label map for each instead."""
    return len(item["pred"]) > 1 and len(item["image"]) == plan.channels


def _as_labels(item: Item, plan: Plan) -> MetaTensor:
    values = item["pred"].as_tensor()
    if _has_channel_per_class(item, plan):
        values = values.float().max(0, keepdim=True).indices
    return with_voxels(item["pred"], values.to("cpu", getattr(torch, plan.label_dtype)))


def _check_kind(step: Step, item: Item) -> None:
    """MONAI's transforms take class indices for scores, and scores for a one-hot map, without a word."""
    values = item["pred"].as_tensor()
    if len(values) == 1 and _wants_scores(step):
        raise PartError(
            f'{name_of(step)} needs class scores, but "pred" already holds class indices. Remove it: '
            "the option `probabilities` gives scores, and validation hands MONAI's metrics one-hot maps."
        )
    if len(values) > 1 and isinstance(step, _WANT_LABELS) and not ((values == 0) | (values == 1)).all():
        raise PartError(f'{name_of(step)} needs labels, but "pred" holds scores. Put AsDiscreted before it.')


def _wants_scores(step: Step) -> bool:
    if isinstance(step, AsDiscreted):
        at = step.keys.index("pred")
        return bool(step.argmax[at]) or step.threshold[at] is not None
    return isinstance(step, Activationsd)
