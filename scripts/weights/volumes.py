"""Labelled volumes in RAS order, and the folders that the trainer reads them from."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import nibabel
import numpy as np
import torch
from scipy import ndimage
from torch.nn import functional as F

from medunet_monai.datasets.records import ABDOMINAL_CLASSES

MM = 2.0  # the plan's pixel size
LIVER, RIGHT_KIDNEY, LEFT_KIDNEY, SPLEEN, IGNORE = 1, 2, 3, 4, 5
KIDNEYS = (RIGHT_KIDNEY, LEFT_KIDNEY)
ORGANS = (LIVER, *KIDNEYS, SPLEEN)
CT_WINDOW = (-180, 260)
AIR_HU, FAT_HU = -1000, -100


@dataclass(frozen=True)
class Volume:
    """A single slice has one voxel across its plane."""

    image: np.ndarray
    labels: np.ndarray
    spacing: Sequence[float] = (MM, MM, MM)


@dataclass(frozen=True)
class Terms:
    licence: str
    reference: str


def resized(array: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Linearly, in two or three dimensions, with edges mapped to edges."""
    blur = np.sqrt(np.maximum(np.divide(array.shape, shape) ** 2 - 1, 0) / 12)
    smooth = torch.from_numpy(ndimage.gaussian_filter(array.astype(np.float32), blur))[None, None]
    mode = "bilinear" if array.ndim == 2 else "trilinear"
    return F.interpolate(smooth, [int(size) for size in shape], mode=mode)[0, 0].numpy()


def resized_labels(labels: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    values = np.unique(labels)
    return values[np.argmax([resized(labels == value, shape) for value in values], axis=0)]


def read_ras(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """The voxels in RAS order, and the shape that they would have at `MM`."""
    image = nibabel.as_closest_canonical(nibabel.load(path))
    return np.asarray(image.dataobj), np.round(np.multiply(image.shape, image.header.get_zooms()) / MM).astype(int)


def closed(mask: np.ndarray, radius_mm: float) -> np.ndarray:
    """With every gap filled that a ball of this radius cannot enter."""
    result, radius = np.zeros_like(mask), radius_mm / MM
    for box in ndimage.find_objects(mask.astype(np.uint8)):
        margin = int(radius) + 2
        grown = ndimage.distance_transform_edt(np.pad(~mask[box], margin, constant_values=True)) <= radius
        result[box] = (ndimage.distance_transform_edt(grown) > radius)[(slice(margin, -margin),) * mask.ndim]
    return result | mask


def outlined_as_in_chaos(labels: np.ndarray) -> np.ndarray:
    """Unlike other sets, CHAOS includes the liver's veins and the kidneys' sinus. At the hilum, either is right."""
    labels = labels.copy()
    labels[closed(labels == LIVER, 5) & (labels == 0)] = LIVER
    for kidney in KIDNEYS:
        filled = ndimage.binary_fill_holes(closed(labels == kidney, 7))
        labels[filled & (labels == 0)] = kidney
        labels[ndimage.binary_opening(closed(filled, 22) & (labels == 0))] = IGNORE
    return labels


def largest_piece(mask: np.ndarray) -> np.ndarray:
    numbered, count = ndimage.label(mask)
    return numbered == 1 + np.bincount(numbered[mask])[1:].argmax() if count else mask


def write_set(
    folder: Path,
    volumes: Iterable[tuple[str, Volume]],
    *,
    modality: str,
    terms: Terms,
    classes: Sequence[int] = ORGANS,
    model_labelled: bool = False,
) -> None:
    """A name is `patient/scan`. The set says nothing about organs outside `classes`; with none, it shows no organ."""
    for name, volume in volumes:
        arrays = {"images": volume.image.round().astype(np.int16), "labels": volume.labels.astype(np.uint8)}
        for kind in arrays if classes else ["images"]:
            path = folder / kind / f"{name}.nii"
            path.parent.mkdir(parents=True, exist_ok=True)
            nibabel.save(nibabel.Nifti1Image(arrays[kind], np.diag([*volume.spacing, 1])), path)
    labels = {ABDOMINAL_CLASSES[index]: index for index in (0, *classes)} | {"ignore": IGNORE}
    manifest = {"modality": modality, **vars(terms), "model_labelled": model_labelled}
    manifest |= {"labels": labels} if classes else {"holds_none": True}
    (folder / "dataset.json").write_text(json.dumps(manifest, indent=2))
