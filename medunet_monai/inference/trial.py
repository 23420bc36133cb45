"""Trying a pipeline's foreign parts on a tiny made-up scan, so that one which cannot work is named before any work."""

from collections.abc import Callable
from contextlib import suppress
from itertools import combinations
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import DataStatsd, EnsureTyped, LoadImaged, MapTransform, RandomizableTrait, ToTensord
from torch import nn

from medunet_monai.errors import InputError, OptionError
from medunet_monai.inference.finishing import postprocessing_step
from medunet_monai.inference.grids import Grid
from medunet_monai.inference.preparing import READING_STEPS, preprocessing_step
from medunet_monai.inference.steps import (
    LABEL,
    Item,
    NothingLeftError,
    PartError,
    Step,
    foreign_steps,
    is_foreign,
    name_of,
    steps_of,
)
from medunet_monai.inference.stock_inferer import run_stock_inferer
from medunet_monai.io.tensor import scan_to_tensor, with_voxels
from medunet_monai.plan import Plan
from medunet_monai.preprocessing.transforms import SCAN
from medunet_monai.scan import Scan

_SHAPE = (48, 40, 8)
_LEAST_CORRELATION = 0.7  # between a step's result and its input, where their affines say that they overlap
_SPATIAL = ("monai.transforms.spatial", "monai.transforms.croppad")


def try_pipeline(
    plan: Plan,
    preprocessing: Step,
    postprocessing: Step | None = None,
    *,
    stock_inferer: Callable[..., Any] | None = None,
    network: nn.Module | None = None,
) -> None:
    """Raises an OptionError that names the first part that cannot work. With our own parts alone, it runs nothing."""
    if not stock_inferer and not foreign_steps(preprocessing, postprocessing):
        return
    for step in foreign_steps(preprocessing):
        _check_preprocessing_step(step)
    failures = []
    for scan in _made_up_scans(plan):
        try:
            with suppress(NothingLeftError):  # a crop may be meant for larger scans
                item = _try_preprocessing(preprocessing, scan)
                if stock_inferer and network:
                    item["pred"] = run_stock_inferer(stock_inferer, item["image"], network, plan)
                else:
                    item["pred"] = _made_up_labels(item["image"], plan)
                _try_postprocessing(postprocessing, item, plan)
            return
        except PartError as error:
            failures.append(error)
    raise OptionError(f"The config cannot work: {failures[0]}") from failures[0].__cause__


def _check_preprocessing_step(step: Step) -> None:
    problem = None
    if isinstance(step, RandomizableTrait):
        problem = "is random, so a scan would get other labels each time. Move it to the augmentations"
    elif isinstance(step, LoadImaged) and not step._loader.auto_select:
        problem = "names a reader, but medunet_monai reads scans itself. Remove its `reader`"
    elif isinstance(step, MapTransform) and set(step.keys) == {LABEL}:
        moves_or_converts = isinstance(step, (*READING_STEPS, EnsureTyped, ToTensord)) or _is_spatial(step)
        problem = None if moves_or_converts else "changes the labels alone, which only follow their image. Remove it"
    if problem:
        raise OptionError(f"The config cannot work: {name_of(step)} in preprocessing {problem}.")


def _made_up_scans(plan: Plan) -> list[Scan]:
    """A volume and, unless the plan is for volumes only, one slice; the likelier first.

    Nothing in them is symmetric, and neither their orientation nor their spacing is the plan's.
    """
    x, y, z = np.meshgrid(*(np.linspace(0, 1, size) for size in _SHAPE), indexing="ij")
    body = ((x < 0.9) & (y > 0.08) & (y < 0.75 * x)) * (60 + 200 * x**2 + 120 * y + 80 * z)
    values = np.where(body > 0, body - 150, -1000) if plan.modality == "CT" else body
    voxels, size = np.stack([values] * plan.channels).astype(np.float32), 1.3 * max(plan.spacing or (1.0,))
    affine = np.diag([-size, -size, 2 * size, 1]) if plan.spacing else np.eye(4)
    facts: dict[str, Any] = {"affine": affine, "calibrated": bool(plan.spacing), "modality": plan.modality}
    volume, flat = Scan(voxels=voxels, **facts), Scan(voxels=voxels[..., :1], spatial_dims=2, **facts)
    if plan.upright or plan.context_mm or plan.blend_mm or any(plan.volumes_ml):
        return [volume]
    return [volume, flat] if plan.spacing else [flat, volume]


def _made_up_labels(image: MetaTensor, plan: Plan) -> MetaTensor:
    """Background and the last class, far enough apart that interpolation shows."""
    shares = torch.meshgrid(*(torch.linspace(0, 1, size) for size in image.shape[1:]), indexing="ij")
    inside = (torch.stack(shares) - 0.3).square().sum(0) < 0.1
    return with_voxels(image, (inside * (plan.classes - 1)).to(getattr(torch, plan.label_dtype)))  # type: ignore[attr-defined]


def _try_preprocessing(preprocessing: Step, scan: Scan) -> Item:
    item: Item = {"image": scan_to_tensor(scan), SCAN: scan}
    for step in steps_of(preprocessing):
        if not is_foreign(step):
            with suppress(InputError):  # our checks judge real scans
                item = preprocessing_step(step, item)
        elif not _has_side_effects(step):
            before, item = item["image"].clone(), preprocessing_step(step, item)
            _check_affine_follows(step, before, item["image"])
    return item


def _try_postprocessing(postprocessing: Step | None, item: Item, plan: Plan) -> None:
    for step in steps_of(postprocessing):
        if not _has_side_effects(step):
            before, item = item["pred"].clone(), postprocessing_step(step, item, plan)
            if len(before) == len(item["pred"]) == 1:
                _check_affine_follows(step, before, item["pred"])


def _has_side_effects(step: Step) -> bool:
    return isinstance(step, DataStatsd) or name_of(step).startswith(("Save", "Write"))


def _is_spatial(step: Step) -> bool:
    return type(step).__module__.startswith(_SPATIAL)


def _check_affine_follows(step: Step, before: MetaTensor, after: MetaTensor) -> None:
    """Labels find their way back by the affine, so a step that moves voxels must say so there."""
    source, target = Grid.of(before), Grid.of(after)
    old, new = (tensor.as_tensor()[:1].float().cpu().numpy() for tensor in (before, after))
    if source.matches(target):
        reordered = np.array_equal(np.sort(old, axis=None), np.sort(new, axis=None))
        lost = not np.allclose(old, new, atol=1e-3 * np.ptp(old)) and (
            reordered or _is_spatial(step) or _is_mirrored(old, new)
        )
    else:
        shared = source.onto(target, np.ones_like(old)) > 0
        expected, found = source.onto(target, old)[shared], new.reshape(shared.shape)[shared]
        can_tell = shared.sum() > 200 and np.ptp(expected) > 0 and np.ptp(found) > 0
        lost = can_tell and np.corrcoef(expected, found)[0, 1] < _LEAST_CORRELATION
    if lost:
        raise PartError(f"{name_of(step)} moves voxels but not their affine, so labels would be misplaced. Remove it.")


def _is_mirrored(old: np.ndarray, new: np.ndarray) -> bool:
    """Whether `new` follows a mirror image of `old` closely, and better than `old` itself, whatever its scale."""
    if not np.ptp(old) or not np.ptp(new):
        return False
    flips = [axes for count in range(old.ndim) for axes in combinations(range(1, old.ndim), count)]
    as_it_was, *mirrored = (abs(np.corrcoef(np.flip(old, axes).ravel(), new.ravel())[0, 1]) for axes in flips)
    return bool(max(mirrored) > max(_LEAST_CORRELATION, as_it_was + 0.01))
