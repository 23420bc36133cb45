"""Ways to change a labelled axial scan that should not change its organs."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from common import resampled
from scipy import ndimage

from medunet_monai.datasets.records import LabelledScan
from medunet_monai.preprocessing.axes import bounding_box
from medunet_monai.scan import Scan
from weights.bodies import Body
from weights.contrasts import as_mr
from weights.dixon import water_and_fat
from weights.volumes import MM, ORGANS


def _shifted(case: LabelledScan, voxels: np.ndarray, labels: np.ndarray, start: Sequence[int]) -> LabelledScan:
    affine = case.scan.affine.copy()
    affine[:, 3] = affine @ (*start, 1)
    return LabelledScan(scan=Scan(voxels=voxels, affine=affine, modality=case.scan.modality), labels=labels)


def cropped(case: LabelledScan, margin_mm: float) -> LabelledScan:
    """To the organs' box and a margin. A negative margin cuts through them."""
    box = tuple(
        slice(max(0, part.start - round(margin_mm / size)), part.stop + round(margin_mm / size))
        for part, size in zip(bounding_box(case.labels), case.scan.spacing, strict=True)
    )
    return _shifted(case, case.scan.voxels[:, *box], case.labels[box], [part.start for part in box])


def padded(case: LabelledScan, widths: Sequence[tuple[int, int]] = ((150, 30), (20, 90), (5, 12))) -> LabelledScan:
    voxels, labels = np.pad(case.scan.voxels, ((0, 0), *widths)), np.pad(case.labels, widths)
    return _shifted(case, voxels, labels, [-before for before, _ in widths])


def _masks(case: LabelledScan) -> np.ndarray:
    return np.stack([case.labels == index for index in (0, *ORGANS)]).astype(np.float32)


def respaced(case: LabelledScan, spacing: Sequence[float | None]) -> LabelledScan:
    """Each new voxel's reference is the class that covers most of it."""
    sizes = zip(case.labels.shape, case.scan.spacing, spacing, strict=True)
    shape = [round(count * have / (want or have)) for count, have, want in sizes]
    labels = resampled(replace(case.scan, voxels=_masks(case)), shape).voxels.argmax(0).astype(np.uint8)
    return LabelledScan(scan=resampled(case.scan, shape), labels=labels)


def rolled(case: LabelledScan, degrees: float) -> LabelledScan:
    """The patient turns and the header does not."""
    voxels, masks = (
        ndimage.rotate(a, degrees, (1, 2), reshape=False, order=1) for a in (case.scan.voxels, _masks(case))
    )
    return _shifted(case, voxels, masks.argmax(0).astype(np.uint8), (0, 0, 0))


def dixon(in_phase: LabelledScan, opposed: LabelledScan) -> list[LabelledScan]:
    """The water image and the fat image."""
    images = water_and_fat(*(case.scan.voxels[0].astype(np.float32) for case in (in_phase, opposed)), in_phase.labels)
    return [_shifted(in_phase, image[None], in_phase.labels, (0, 0, 0)) for image in images]


def extended(case: LabelledScan, body: Body, *, above: bool) -> LabelledScan:
    """With a T1-like image of `body` joined on. The scan's axes must run to the left, the back and the head."""
    layers = np.arange(0, body.hu.shape[2], case.scan.spacing[2] / MM).astype(int)
    longer = padded(case, ((0, 0), (0, 0), (0, len(layers)) if above else (len(layers), 0)))
    steps = -case.scan.spacing[:2] / MM
    offset = (np.array(body.hu.shape[:2]) - steps * case.labels.shape[:2]) / 2
    slices = (as_mr(body.hu[None, ..., k], body.tissue[None, ..., k], np.random.default_rng(0), "T1") for k in layers)
    added = np.dstack([ndimage.affine_transform(one, steps, offset, case.labels.shape[:2], order=1) for one in slices])
    place = slice(-len(layers), None) if above else slice(len(layers))
    longer.scan.voxels[0, :, :, place] = added * np.percentile(case.scan.voxels, 99) / np.percentile(added, 99)
    return longer
