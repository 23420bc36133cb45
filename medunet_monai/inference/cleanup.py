"""3D clean-up of a label map. It removes strays and fills enclosed holes, and so never adds an organ."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.data.utils import affine_to_spacing, to_affine_nd
from monai.transforms import MapTransform
from scipy import ndimage

from medunet_monai.inference.organ_group import in_organ_group
from medunet_monai.inference.pieces import Pieces
from medunet_monai.io.zeros import lazy_zeros
from medunet_monai.plan import Plan
from medunet_monai.preprocessing.axes import Box, bounding_box

_RIVAL = 0.5  # of the largest piece: size cannot tell which of two such pieces is the organ, so both stay
_SMALLEST_CUT_PIECE = 0.01  # of the largest piece
_EDGE_SLACK = 1  # voxels, along axes long enough to have been resampled


def _faces(found: Pieces, offset: Box, scanned: Box) -> np.ndarray:
    """For each piece, which of the six sides of the scanned region it reaches."""
    shift = np.array([part.start for part in offset])
    start, stop = np.array([(part.start, part.stop) for part in scanned]).T
    gaps = np.hstack([found.starts + shift - start, stop - found.stops - shift])
    lengths = np.tile(stop - start, 2)
    return (lengths > 1) & (gaps <= _EDGE_SLACK * (lengths > 64))


def _main_pieces(sizes: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Of one class. A piece that reaches the same side of the scan as the largest stays: they may join beyond it."""
    largest = sizes >= _RIVAL * sizes.max()
    cut_off = (faces & faces[largest].any(0)).any(1)
    return largest | (cut_off & (sizes >= _SMALLEST_CUT_PIECE * sizes.max()))


def _fill_holes(labels: np.ndarray, classes: tuple[int, ...], flat_axes: tuple[int, ...]) -> None:
    for index, box in enumerate(ndimage.find_objects(labels), start=1):
        if box is not None and index in classes:
            region = labels[box]
            filled = ndimage.binary_fill_holes((region == index).squeeze(flat_axes)).reshape(region.shape)
            region[filled & (region == 0)] = index


def clean_up(
    labels: np.ndarray,
    plan: Plan,
    scanned: Box,
    spacing: np.ndarray | None = None,
    sureness: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """A cleaned copy, and the share of each class that it keeps (NaN if the class was not there).

    `spacing`, in mm, lets the organs be judged as a group. `sureness` is each class's soft Dice.
    """
    shares = np.full(plan.classes, np.nan)
    result = lazy_zeros(labels.shape, labels.dtype)
    if (box := bounding_box(labels)) is None:
        return result, shares
    region = result[box]
    region[...] = labels[box]
    if plan.single_piece:
        found = Pieces(region)
        faces, kept = _faces(found, box, scanned), np.ones(len(found.sizes), bool)
        if spacing is not None and plan.organ_group:
            extent_mm = np.array([part.stop - part.start for part in scanned]) * spacing
            kept = in_organ_group(found, plan, spacing, extent_mm, np.any(faces, axis=1), sureness)
        for index in plan.single_piece:
            if len(own := np.flatnonzero(kept & (found.classes == index))) > 1:
                kept[own] = _main_pieces(found.sizes[own], faces[own])
        found.erase(~kept, region)
        before, after = (np.bincount(found.classes, found.sizes * part, plan.classes) for part in (1, kept))
        shares = (after / np.where(before, before, np.nan))[: plan.classes]
    if plan.fill_holes:
        _fill_holes(region, plan.fill_holes, tuple(axis for axis, size in enumerate(labels.shape) if size == 1))
    return result, shares


class CleanUpd(MapTransform):
    """Applies the plan's clean-up. The image under `image_key` shows where the scan ends and its padding starts.

    The share of each class that it keeps joins the inferer's measures under "confidence".
    """

    def __init__(self, keys: KeysCollection, plan: Plan, image_key: str = "image") -> None:
        super().__init__(keys)
        self.plan, self.image_key = plan, image_key

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        result = dict(data)
        if self.plan.single_piece or self.plan.fill_holes:
            image = np.atleast_3d(data[self.image_key][0].cpu().numpy()) if self.image_key in data else None
            for key in self.key_iterator(result):
                # Another program that calls our inferer itself leaves the measures in the map's meta.
                confidence = data.get("confidence") or getattr(result[key], "meta", {}).get("confidence") or {}
                result[key], kept = self._cleaned(result[key], image, confidence.get("soft_dice"))
                if confidence:
                    result["confidence"] = confidence | {"kept": kept}
        return result

    def _cleaned(
        self, labels: torch.Tensor, image: np.ndarray | None, sureness: np.ndarray | None
    ) -> tuple[torch.Tensor, np.ndarray]:
        spacing, frames, kept = None, [], np.empty((len(labels), self.plan.classes))
        if isinstance(labels, MetaTensor) and self.plan.spacing:
            spacing = affine_to_spacing(to_affine_nd(3, labels.affine.numpy()))
        for number, stored in enumerate(labels.cpu().numpy()):
            order = np.argsort(np.atleast_3d(stored).strides)[::-1]  # every pass is faster along memory order
            frame = np.atleast_3d(stored).transpose(order)
            scanned = None if image is None else bounding_box(image.transpose(order))
            cleaned, kept[number] = clean_up(
                frame if frame.dtype.kind in "iu" else frame.astype(self.plan.label_dtype),
                self.plan,
                scanned or tuple(slice(0, size) for size in frame.shape),
                None if spacing is None else spacing[order],
                None if sureness is None else np.asarray(sureness[number]),
            )
            frames.append(cleaned.transpose(np.argsort(order)).astype(frame.dtype, copy=False))
        result = torch.from_numpy(frames[0][None] if len(frames) == 1 else np.stack(frames)).reshape(labels.shape)
        return (MetaTensor(result).copy_meta_from(labels) if isinstance(labels, MetaTensor) else result), kept
