"""3D clean-up of a label map. It removes strays and fills enclosed holes, and so never adds an organ."""

from collections.abc import Hashable, Mapping
from itertools import compress
from typing import Any

import numpy as np
from monai.config import KeysCollection
from monai.transforms import MapTransform
from scipy import ndimage

from medunet_monai.plan import Plan
from medunet_monai.preprocessing.axes import Box, bounding_box

_TOUCHING = np.ones((3, 3, 3), dtype=bool)
_RIVAL = 0.5  # of the largest piece: size cannot tell which of two such pieces is the organ, so both stay
_SMALLEST_CUT_PIECE = 0.01  # of the largest piece
_EDGE_SLACK = 1  # voxels, along axes long enough to have been resampled


def pieces(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Connected pieces numbered from 1, and the size of each."""
    numbered, _ = ndimage.label(mask, _TOUCHING)
    return numbered, np.bincount(numbered[mask])[1:]


def _faces(box: Box, offset: Box, scanned: Box) -> set[tuple[int, int]]:
    """The sides of the scanned region that a piece reaches."""
    reached = set()
    for axis, (part, shift, whole) in enumerate(zip(box, offset, scanned, strict=True)):
        length = whole.stop - whole.start
        gaps = (part.start + shift.start - whole.start, whole.stop - part.stop - shift.start)
        reached |= {(axis, side) for side, gap in enumerate(gaps) if length > 1 and gap <= _EDGE_SLACK * (length > 64)}
    return reached


def clean_up(labels: np.ndarray, plan: Plan, scanned: Box) -> None:
    """In place. A piece that reaches the same side of the scan as the largest stays: they may join beyond it."""
    for index, box in enumerate(ndimage.find_objects(labels), start=1):
        if box is None:
            continue
        region = labels[box]
        if index in plan.single_piece:
            numbered, sizes = pieces(region == index)
            if len(sizes) > 1:
                faces = [_faces(piece, box, scanned) for piece in ndimage.find_objects(numbered)]
                largest = sizes >= _RIVAL * sizes.max()
                cut_faces = set().union(*compress(faces, largest))
                cut_off = np.array([bool(reached & cut_faces) for reached in faces])
                kept = largest | (cut_off & (sizes >= _SMALLEST_CUT_PIECE * sizes.max()))
                region[np.array([False, *~kept])[numbered]] = 0
        if index in plan.fill_holes:
            flat = tuple(axis for axis, size in enumerate(labels.shape) if size == 1)
            filled = ndimage.binary_fill_holes((region == index).squeeze(flat)).reshape(region.shape)
            region[filled & (region == 0)] = index


class CleanUpd(MapTransform):
    """Applies the plan's clean-up. The image under `image_key` shows where the scan ends and its padding starts."""

    def __init__(self, keys: KeysCollection, plan: Plan, image_key: str = "image") -> None:
        super().__init__(keys)
        self.plan, self.image_key = plan, image_key

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        result = dict(data)
        if not self.plan.single_piece and not self.plan.fill_holes:
            return result
        for key in self.key_iterator(result):
            result[key] = result[key].cpu().clone()
            frames = [np.atleast_3d(frame) for frame in result[key].numpy()]
            image = np.atleast_3d(data[self.image_key][0].cpu().numpy()) if self.image_key in data else None
            for frame in frames:
                # SciPy is several times faster along memory order.
                order = np.argsort(frame.strides)[::-1]
                scanned = None if image is None else bounding_box(image.transpose(order))
                clean_up(frame.transpose(order), self.plan, scanned or tuple(slice(0, frame.shape[a]) for a in order))
        return result
