"""The training cases at the plan's pixel size, in two files on disk that the system pages in as memory allows."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from medunet_monai.datasets.records import Case, LabelledScan
from medunet_monai.errors import DatasetError, OutputError
from medunet_monai.plan import Plan
from medunet_monai.preprocessing.axes import SliceAxes
from medunet_monai.preprocessing.intensity import scale_intensity
from medunet_monai.preprocessing.slices import box_shape, cut, planned_size, resize, working_box

_SPOTS_PER_CLASS = 256
_CHUNK_PIXELS = 2**22


@dataclass(frozen=True, kw_only=True)
class Stack:
    image: Tensor  # (slices, channels, rows, columns)
    label: Tensor  # (slices, rows, columns)
    slice_spacing: float
    spots: list[np.ndarray]  # for each foreground class present, some of its (slice, row, column)


def cache_slices(cases: Iterable[Case], plan: Plan, folder: Path, device: torch.device) -> list[Stack]:
    """The stacks stay on a GPU if they need less than a quarter of its free memory."""
    label_type = np.uint8 if plan.classes <= 256 else np.int32
    paths, entries = (folder / "images.raw", folder / "labels.raw"), []
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with paths[0].open("wb") as images, paths[1].open("wb") as labels:
            for case in cases:
                if prepared := _prepare(case.read(), plan):
                    image, label, slice_spacing = prepared
                    images.write(image.numpy().data)
                    labels.write(label.astype(label_type).data)
                    entries.append((image.shape, label.shape, slice_spacing, _spots(label)))
    except OSError as error:
        raise OutputError(
            f"{folder}: the slice cache cannot be written ({error.strerror}). Free some space."
        ) from error
    if not entries:
        raise DatasetError("Every training image is blank.")
    flat = [torch.from_numpy(np.memmap(p, t, mode="c")) for p, t in zip(paths, (np.float16, label_type), strict=True)]
    if device.type == "cuda" and sum(part.nbytes for part in flat) < torch.cuda.mem_get_info(device)[0] / 4:
        flat = [part.to(device) for part in flat]
    parts = [part.split([int(np.prod(entry[kind])) for entry in entries]) for kind, part in enumerate(flat)]
    return [
        Stack(image=image.view(entry[0]), label=label.view(entry[1]), slice_spacing=entry[2], spots=entry[3])
        for image, label, entry in zip(*parts, entries, strict=True)
    ]


def _prepare(case: LabelledScan, plan: Plan) -> tuple[Tensor, np.ndarray, float] | None:
    axes = SliceAxes.of(case.scan, plan.plane)
    view = axes.view(scale_intensity(case.scan, plan))
    if (box := working_box(view, axes, plan)) is None:
        return None
    size = planned_size(box_shape(box[1:]), axes, plan)
    step = max(1, _CHUNK_PIXELS // int(np.prod(box_shape(box[1:]))))
    images, labels = [], []
    for start in range(box[0].start, box[0].stop, step):
        slices = np.arange(start, min(start + step, box[0].stop))
        images.append(resize(cut(view, slices, box), size).half())
        labels.append(_resize_labels(cut(axes.view(case.labels[None]), slices, box), size))
    return torch.cat(images).contiguous(), np.concatenate(labels), axes.spacing[0]


def _resize_labels(labels: Tensor, size: tuple[int, int]) -> np.ndarray:
    """Each pixel takes the class that covers most of it, which keeps outlines smooth and in place."""
    if labels.shape[2:] == size:
        return labels[:, 0].int().numpy()
    best, best_share = torch.zeros(len(labels), 1, *size, dtype=torch.int32), torch.zeros(len(labels), 1, *size)
    for index in labels.int().ravel().bincount().nonzero().ravel().tolist():
        share = resize((labels == index).float(), size)
        best.masked_fill_(share > best_share, index)
        best_share = torch.maximum(share, best_share)
    return best[:, 0].numpy()


def _spots(label: np.ndarray) -> list[np.ndarray]:
    generator = np.random.default_rng(0)
    present = np.flatnonzero(np.bincount(label.ravel())[1:]) + 1
    chosen = (generator.choice(np.flatnonzero(label == index), _SPOTS_PER_CLASS) for index in present)
    return [np.stack(np.unravel_index(places, label.shape), axis=1).astype(np.int32) for places in chosen]
