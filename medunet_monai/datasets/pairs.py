"""Cases made of image files and a label file."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from medunet_monai.datasets.coding import Coding
from medunet_monai.datasets.records import Case, LabelledScan
from medunet_monai.errors import DatasetError
from medunet_monai.io.labels.grid import on_grid
from medunet_monai.io.masks import read_mask
from medunet_monai.io.read import read_scan
from medunet_monai.scan import Scan, Source


def paired_case(
    images: Sequence[Path | Source],
    label: Path | None,
    coding: Coding,
    *,
    field_of_view: Path | None = None,
    problem: str | None = None,
    **fields: Any,
) -> Case:
    """A case with a `problem`, or no label, raises when read, so that one check can list all that is wrong."""
    paths = tuple(map(image_path, images))
    if label is None or problem:
        read = partial(refuse, problem or f"{paths[0]}: has no label. Add one, or take the image out of the set.")
    else:
        read = partial(_read_pair, images, label, coding, field_of_view)
    return Case(read=read, images=paths, label=label, **fields)


def image_path(image: Path | Source) -> Path:
    return image if isinstance(image, Path) else image.path


def refuse(problem: str) -> LabelledScan:
    raise DatasetError(problem)


def _read_mask_on(path: Path, coding: Coding, scan: Scan) -> np.ndarray:
    """A label file's class indices, on the scan's grid."""
    mask = read_mask(path)
    return on_grid(coding.decode(mask, path), mask, scan, path)


def read_channels(images: Sequence[Path | Source]) -> Scan:
    scan = read_scan(images[0])
    channels = [scan.voxels]
    for image in images[1:]:
        other = read_scan(image)
        channels.append(on_grid(other.voxels, other, scan, image_path(image)))
    if len(channels) > 1:
        scan.voxels = np.concatenate(channels)
    return scan


def _read_pair(
    images: Sequence[Path | Source], label: Path, coding: Coding, field_of_view: Path | None
) -> LabelledScan:
    scan, mask = read_channels(images), read_mask(label)
    labels, known = coding.decode_known(mask, label)
    return LabelledScan(
        scan=scan,
        labels=on_grid(labels, mask, scan, label),
        known=None if known is None else on_grid(known, mask, scan, label),
        field_of_view=_read_mask_on(field_of_view, Coding.binary("inside"), scan) > 0 if field_of_view else None,
    )


def page_cases(stack: Case) -> tuple[Case, ...]:
    """A case for each page of a multi-page picture, which is decoded once."""
    whole = cache(stack.read)

    def read(page: int) -> LabelledScan:
        scan = replace(whole().scan, voxels=whole().scan.voxels[..., page : page + 1].copy(), spatial_dims=2)
        known = None if (mask := whole().known) is None else mask[..., page : page + 1].copy()
        return replace(whole(), scan=scan, labels=whole().labels[..., page : page + 1].copy(), known=known)

    return tuple(
        replace(
            stack, name=f"slice {page}", patient=f"slice {page}", page=page, read=partial(read, page), read_only=None
        )
        for page in range(whole().labels.shape[2])
    )
