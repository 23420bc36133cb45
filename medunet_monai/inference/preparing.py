"""A config's `preprocessing` applied to a scan, for inference and for training alike."""

from dataclasses import replace

import numpy as np
import torch
from monai.transforms import EnsureChannelFirstd, LoadImaged

from medunet_monai.datasets.records import LabelledScan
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
from medunet_monai.io.tensor import scan_to_tensor, tensor_to_scan
from medunet_monai.preprocessing.transforms import SCAN
from medunet_monai.scan import Scan

# A scan arrives read and channel-first, whether from a file, a labelled set or memory: what these two ask for holds.
READING_STEPS = (LoadImaged, EnsureChannelFirstd)


def preprocess(preprocessing: Step, scan: Scan, item: Item | None = None) -> Item:
    """`item` with the pre-processed tensor under "image", and the scan as it was under "scan"."""
    item = {**(item or {}), "image": scan_to_tensor(scan), SCAN: scan}
    for step in steps_of(preprocessing):
        item = preprocessing_step(step, item)
    return item | {SCAN: scan}


def preprocessing_step(step: Step, item: Item) -> Item:
    allow_missing_label(step, item)
    if not is_foreign(step):
        return step(item)
    if isinstance(step, READING_STEPS):
        return item
    # MONAI's transforms expect float32, and some work in place: the scan's own voxels stay out of their reach.
    image = item["image"]
    if image.dtype != torch.float32 or np.may_share_memory(image.as_tensor().cpu().numpy(), item[SCAN].voxels):
        item = item | {"image": image.to(torch.float32, copy=True)}
    item = run_foreign(step, item, "image")
    if len(item["image"]) != len(image):
        raise PartError(f"{name_of(step)} changes the number of channels, which the plan sets. Remove it.")
    return item


def prepare_labelled(preprocessing: Step, case: LabelledScan) -> LabelledScan:
    """The scan as the inferer gets it, with its labels and masks on that grid. Padding counts as background."""
    scan = tensor_to_scan(preprocess(preprocessing, case.scan)["image"])
    before, after = Grid.of(case.scan), Grid.of(scan)
    arrays = {name: getattr(case, name) for name in ("labels", "known", "field_of_view")}
    moved = {name: before.onto(after, array[None])[0] for name, array in arrays.items() if array is not None}
    return replace(case, scan=replace(scan, source=case.scan.source), **moved)  # type: ignore[arg-type]
