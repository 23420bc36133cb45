"""The training cases at the plan's pixel size, in two files on disk that the system pages in as memory allows."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from medunet_monai.datasets.records import Case, LabelledScan
from medunet_monai.errors import DatasetError, InputError, OutputError, underlying_error
from medunet_monai.inference.preparing import prepare_labelled
from medunet_monai.inference.segmenter import Item
from medunet_monai.plan import Plan
from medunet_monai.preprocessing.axes import SliceAxes
from medunet_monai.preprocessing.body import working_box
from medunet_monai.preprocessing.planes import best_plane, can_be_cut
from medunet_monai.preprocessing.slices import box_shape, cut, overlap, planned_size, resize
from medunet_monai.training.step_loss import UNKNOWN

_SPOTS_PER_CLASS = 256
_CHUNK_PIXELS = 2**22
_REFORMAT_STEP = 2  # plan pixels between the kept slices of a reformat, whose neighbours are nearly alike


@dataclass(frozen=True, kw_only=True)
class Stack:
    """One case, cut in one plane."""

    case: str
    plane: str
    is_best_plane: bool  # the one that inference would choose
    image: Tensor  # (slices, channels, rows, columns)
    label: Tensor  # (slices, rows, columns)
    slice_spacing: float
    labelled_slices: np.ndarray
    spots: list[np.ndarray]  # for each foreground class present, some of its (slice, row, column)
    unknown_classes: frozenset[int]
    is_complete: bool  # no class and no pixel is unknown


def cache_slices(
    cases: Iterable[Case], plan: Plan, preprocessing: Callable[[Item], Item], folder: Path, device: torch.device
) -> list[Stack]:
    """The stacks stay on a GPU if they need less than a quarter of its free memory."""
    types: tuple[np.dtype, ...] = (np.dtype(np.float16), np.min_scalar_type(-plan.classes))
    paths, stacks = (folder / "images.raw", folder / "labels.raw"), []
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with paths[0].open("wb") as images, paths[1].open("wb") as labels:
            for case in cases:
                for stack in _stacks(case.name, _prepared(case, preprocessing), plan):
                    images.write(stack.image.numpy().data)
                    labels.write(stack.label.numpy().astype(types[1]).data)
                    stacks.append(replace(stack, image=stack.image.to("meta"), label=stack.label.to("meta")))
    except OSError as error:
        raise OutputError(
            f"{folder}: the slice cache cannot be written ({error.strerror}). Free some space."
        ) from error
    if not stacks:
        raise DatasetError("Every training image is blank.")
    pixels, classes = (torch.from_numpy(np.memmap(p, t, mode="c")) for p, t in zip(paths, types, strict=True))
    if device.type == "cuda" and pixels.nbytes + classes.nbytes < torch.cuda.mem_get_info(device)[0] / 4:
        pixels, classes = pixels.to(device), classes.to(device)
    parts = pixels.split([s.image.numel() for s in stacks]), classes.split([s.label.numel() for s in stacks])
    return [
        replace(stack, image=image.view(stack.image.shape), label=label.view(stack.label.shape))
        for stack, image, label in zip(stacks, *parts, strict=True)
    ]


def _prepared(case: Case, preprocessing: Callable[[Item], Item]) -> LabelledScan:
    try:
        return prepare_labelled(preprocessing, case.read())
    except (InputError, RuntimeError) as error:
        if not isinstance(reason := underlying_error(error), InputError):
            raise
        raise DatasetError(f"{case.name} cannot be trained on: {reason}") from error


def _stacks(name: str, case: LabelledScan, plan: Plan) -> Iterator[Stack]:
    best = best_plane(case.scan, plan)
    labels = case.labels
    if case.known is not None:
        labels = np.where(case.known, labels.astype(np.min_scalar_type(-plan.classes)), UNKNOWN)
    for plane in plan.planes:
        if plane != best and not can_be_cut(case.scan, plane, plan):
            continue
        axes = SliceAxes.of(case.scan, plane)
        view = axes.view(case.scan.voxels)
        if (box := working_box(view, axes, plan)) is None:
            continue
        stride = 1
        if plane != best and plan.spacing and not plan.context_mm:
            stride = max(1, round(_REFORMAT_STEP * min(plan.spacing) / axes.spacing[0]))
        slices, size = np.arange(box[0].start, box[0].stop, stride), planned_size(box_shape(box[1:]), axes, plan)
        chunks = np.array_split(slices, min(len(slices), math.ceil(math.prod(box_shape(box)) / _CHUNK_PIXELS)))
        label = torch.cat([_resize_labels(cut(axes.view(labels[None]), chunk, box), size) for chunk in chunks])
        inside = overlap(box[1:], view.shape[2:])[0]
        volume = axes.view(labels[None])[0]
        labelled = np.flatnonzero([(volume[index][inside] != UNKNOWN).any() for index in slices])
        if len(labelled):
            yield Stack(
                case=name,
                plane=axes.plane,
                is_best_plane=plane == best,
                image=torch.cat([resize(cut(view, chunk, box), size).half() for chunk in chunks]).contiguous(),
                label=label,
                slice_spacing=stride * axes.spacing[0],
                labelled_slices=labelled,
                spots=_spots(label.numpy()),
                unknown_classes=case.unknown_classes,
                is_complete=case.known is None and not case.unknown_classes,
            )


def _resize_labels(labels: Tensor, size: tuple[int, int]) -> Tensor:
    """Each pixel takes the class that covers most of it, which keeps outlines smooth and in place."""
    if labels.shape[2:] == size:
        return labels[:, 0].int()
    present = ((labels.int().ravel() - UNKNOWN).bincount().nonzero().ravel() + UNKNOWN).tolist()
    best, best_share = torch.zeros(len(labels), 1, *size, dtype=torch.int32), torch.zeros(len(labels), 1, *size)
    for index in present:
        share = resize((labels == index).float(), size)
        best.masked_fill_(share > best_share, index)
        best_share = torch.maximum(share, best_share)
    return best[:, 0]


def _spots(label: np.ndarray) -> list[np.ndarray]:
    generator, places = np.random.default_rng(0), np.flatnonzero(label > 0)
    classes = label.ravel()[places]
    chosen = (generator.choice(places[classes == index], _SPOTS_PER_CLASS) for index in np.unique(classes))
    return [np.stack(np.unravel_index(some, label.shape), axis=1).astype(np.int32) for some in chosen]
