"""The measurements of one labelled scan that a plan is made from."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import ndimage

from medunet_monai.datasets.records import LabelledScan
from medunet_monai.inference.pieces import Pieces
from medunet_monai.plan import ACQUIRED, Plan
from medunet_monai.preprocessing.axes import SliceAxes
from medunet_monai.preprocessing.body import body_box
from medunet_monai.preprocessing.intensity import AIR, scale_intensity
from medunet_monai.preprocessing.modality import hounsfield_offset, modality_of
from medunet_monai.preprocessing.sampling import sample
from medunet_monai.preprocessing.slices import box_shape, overlap

_ONE_PIECE = 0.97  # the largest piece's share; annotators leave specks
_CHUNK = 2**21


@dataclass(frozen=True, kw_only=True)
class Fingerprint:
    """Pairs follow the slice's rows and columns. Lengths are in mm, or in pixels for pictures."""

    calibrated: bool
    oriented: bool
    channels: int
    slices: int
    modality: str | None
    axes: SliceAxes
    extent: np.ndarray
    body_extent: np.ndarray
    air_share: float
    labels_in_body: bool
    foreground_range: tuple[float, float] | None
    whole: np.ndarray  # for each class, whether all of it is labelled
    volumes_ml: np.ndarray  # this and the rest have an entry for each class, NaN where it is absent
    thickness: np.ndarray
    depth: np.ndarray  # the mean length across the slices
    stoutness: np.ndarray  # thickness over the side of a square or cube of the same size: 0.56 for a disc
    one_piece: np.ndarray
    rightward: np.ndarray  # of the body's centre, as a share of its width

    @classmethod
    def of(cls, case: LabelledScan, class_names: tuple[str, ...], plane: Any = ACQUIRED) -> Self:
        scan, classes = case.scan, len(class_names)
        axes = SliceAxes.of(scan, plane)
        labels = axes.view(case.labels[None])[0]
        pixel = np.array(axes.spacing[1:])
        body, air_share, modality = None, 0.0, modality_of(scan)
        if scan.calibrated:
            first = replace(scan, voxels=scan.voxels[:1])
            scaled = axes.view(scale_intensity(first, Plan(class_names=class_names, plane=plane)))
            body = body_box(scaled, axes)
            corners = scaled[0][:, [0, 0, -1, -1], [0, -1, 0, -1]]
            air_share = min(float(np.mean(sample(scaled[0]) < AIR)), float(np.mean(corners < AIR)))
        body = body or tuple(slice(0, size) for size in labels.shape)
        counts, outlines = _areas_and_outlines(labels, classes, pixel)
        present = np.where(counts > 0, 1.0, np.nan)
        one_piece, rightward, depth = present.copy(), present.copy(), present.copy()
        pieces, across = Pieces(labels), 0 if axes.plane == "sagittal" else 1
        for index, box in enumerate(ndimage.find_objects(labels), start=1):
            if box is not None:
                mask = labels[box] == index
                one_piece[index] = pieces.sizes[pieces.classes == index].max() >= _ONE_PIECE * counts[index]
                depth[index] = axes.spacing[0] * counts[index] / np.count_nonzero(mask.any(axis=0))
                profile = mask.sum(axis=(1 - across, 2))
                centre = np.average(np.arange(box[across].start, box[across].stop) + 0.5, weights=profile)
                rightward[index] = (centre - body[across].start) / box_shape(body)[across] - 0.5
        thickness = 2 * counts * pixel.prod() / np.maximum(outlines, pixel.min()) * present
        sizes = axes.spacing if len(labels) > 1 else axes.spacing[1:]
        inside = np.count_nonzero(labels[overlap(body, labels.shape)[0]])
        foreground = axes.view(scan.voxels)[0][labels > 0] if scan.calibrated else np.empty(0)
        if modality == "CT" and foreground.size:
            foreground = foreground.astype(np.float32) - hounsfield_offset(scan)
        whole = np.full(classes, case.known is None)
        whole[list(case.unknown_classes)] = False
        return cls(
            calibrated=scan.calibrated,
            oriented=scan.calibrated and scan.oriented,
            channels=len(scan.voxels),
            slices=len(labels),
            modality=modality,
            axes=axes,
            extent=labels.shape[1:] * pixel,
            body_extent=pixel * box_shape(body[1:]),
            air_share=air_share,
            labels_in_body=inside >= 0.999 * counts[1:].sum(),
            foreground_range=tuple(np.percentile(foreground, (0.5, 99.5))) if foreground.size else None,
            whole=whole,
            volumes_ml=counts * scan.voxel_ml * present,
            thickness=thickness,
            depth=depth,
            stoutness=thickness / (counts * np.prod(sizes) * present) ** (1 / len(sizes)),
            one_piece=one_piece,
            rightward=rightward,
        )


def _areas_and_outlines(labels: np.ndarray, classes: int, pixel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each class's pixel count and in-plane outline length. Twice area over outline is a strip's width."""
    counts, outlines = np.zeros(classes, int), np.zeros(classes)
    step = max(1, _CHUNK // labels[0].size)
    for start in range(0, len(labels), step):
        chunk = np.ascontiguousarray(labels[start : start + step])
        counts += np.bincount(chunk.ravel(), minlength=classes)
        for a, b, length in ((chunk[:, 1:], chunk[:, :-1], pixel[1]), (chunk[:, :, 1:], chunk[:, :, :-1], pixel[0])):
            edge = a != b
            outlines += length * np.bincount(np.concatenate([a[edge], b[edge]]), minlength=classes)
    return counts, outlines
