"""Parts of named masks, placed on a scan's grid and merged into one label map."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np

from medunet_monai.class_names import class_key, match_classes
from medunet_monai.io.labels.values import is_picture
from medunet_monai.io.refusals import refusal
from medunet_monai.scan import Scan

IGNORE = "ignore"  # the name of a region that is not labelled
OFF_GRID = 0.25  # of a voxel: room for the rounded positions that DICOM objects hold


@dataclass(frozen=True, eq=False)
class Piece:
    name: str
    start: tuple[int, ...]  # the index of the mask's first voxel in the scan; it may lie outside
    mask: np.ndarray


@dataclass(frozen=True, kw_only=True, eq=False)
class NamedLabels:
    labels: np.ndarray  # (I, J, K), indices into `class_names`
    class_names: tuple[str, ...]  # background first; a class that the files list is here even if it is empty
    known: np.ndarray | None = None  # false where a segment named "ignore" lies
    overlapping: int = 0  # voxels that two classes claim
    outside: int = 0  # labelled voxels that lie beyond the scan

    @property
    def notes(self) -> list[str]:
        remarks = {
            f"Segments overlap in {self.overlapping} voxels, which go to the smaller one.": self.overlapping,
            f"{self.outside} labelled voxels lie outside the scan, and are left out.": self.outside,
        }
        return [note for note, count in remarks.items() if count]

    def numbered_as(self, class_names: Sequence[str]) -> np.ndarray:
        """The labels as indices into other names. A class that is not among those becomes background."""
        places = [place or 0 for place in match_classes(self.class_names, class_names)]
        return renumbered(self.labels, places)


def renumbered(labels: np.ndarray, places: Sequence[int]) -> np.ndarray:
    """`places` holds each old index's new one."""
    if list(places) == list(range(len(places))):
        return labels
    return np.array(places, np.min_scalar_type(max(places)))[labels]


def is_class(name: str) -> bool:
    return name.casefold() not in (IGNORE, "background")


def bounding_box(mask: np.ndarray) -> tuple[slice, ...] | None:
    """The smallest box around all that is not zero, or None."""
    box = [slice(None)] * mask.ndim
    for axis in np.argsort(np.abs(mask.strides))[::-1]:  # the outermost axis is the quickest to narrow down
        filled = np.flatnonzero(mask[tuple(box)].any(axis=tuple(set(range(mask.ndim)) - {axis})))
        if not filled.size:
            return None
        box[axis] = slice(int(filled[0]), int(filled[-1]) + 1)
    return tuple(box)


def cropped(name: str, mask: np.ndarray) -> list[Piece]:
    """A mask that is on the scan's grid already, as one piece or none."""
    box = bounding_box(mask)
    return [Piece(name, tuple(side.start for side in box), mask[box] != 0)] if box else []


def placed(name: str, mask: np.ndarray, affine: np.ndarray, scan: Scan, path: Path) -> list[Piece]:
    """A mask of any extent and axis order whose voxels coincide with the scan's, as one piece or none.

    For a single plane, the third column of `affine` is zero.
    """
    if not (box := bounding_box(mask)):
        return []
    to_scan = np.linalg.solve(scan.affine, affine)[:3]
    exact = to_scan.round()
    corners = np.array([(*corner, 1) for corner in product(*((side.start, side.stop - 1) for side in box))])
    steps = exact[:, :3].copy()
    if not steps[:, 2].any() and mask.shape[2] == 1:
        steps[:, 2] = np.cross(steps[:, 0], steps[:, 1])
    aligned = np.array_equal(steps @ steps.T, np.eye(3)) and np.abs(corners @ (to_scan - exact).T).max() <= OFF_GRID
    if not aligned or is_picture(scan):
        raise refusal(
            path,
            "lies on another grid than its scan (origin, spacing or direction). "
            "Export it with that scan as the reference volume.",
        )
    order = np.abs(steps).argmax(axis=1)
    part = np.flip(mask[box].transpose(order), tuple(np.flatnonzero(steps[range(3), order] < 0)))
    return [Piece(name, tuple(int(index) for index in (corners @ exact.T).min(axis=0)), part != 0)]


def merged(pieces: Iterable[Piece], names: Iterable[str], shape: tuple[int, ...]) -> NamedLabels:
    """Where classes overlap the smaller one wins, as a lesion in its organ does, whatever their order in the files."""
    pieces = list(pieces)
    class_names = ("background", *dict.fromkeys(filter(is_class, names)))
    sizes: Counter[str] = Counter()
    for piece in pieces:
        sizes[piece.name] += int(np.count_nonzero(piece.mask))
    ranks = {name: (not is_class(name), -size, class_key(name)) for name, size in sizes.items()}
    indices = {name: index for index, name in enumerate(class_names)}
    labels = np.zeros(shape, np.min_scalar_type(len(class_names) - 1), order="F")
    known, overlapping, outside = None, 0, sizes.total()
    for piece in sorted(pieces, key=lambda piece: ranks[piece.name]):
        box, mask = _inside(piece, shape)
        outside -= int(np.count_nonzero(mask))
        if piece.name.casefold() == IGNORE:
            known = np.ones(shape, bool, order="F") if known is None else known
            known[box][mask], labels[box][mask] = False, 0
        elif is_class(piece.name):
            before = labels[box][mask]
            overlapping += int(np.count_nonzero((before != 0) & (before != indices[piece.name])))
            labels[box][mask] = indices[piece.name]
    return NamedLabels(labels=labels, class_names=class_names, known=known, overlapping=overlapping, outside=outside)


def _inside(piece: Piece, shape: tuple[int, ...]) -> tuple[tuple[slice, ...], np.ndarray]:
    start = np.array(piece.start)
    low, high = np.clip(start, 0, shape), np.clip(start + piece.mask.shape, 0, shape)
    within = np.maximum(low - start, 0)
    return tuple(map(slice, low, high)), piece.mask[tuple(map(slice, within, within + high - low))]
