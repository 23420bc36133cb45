"""Where the body is in a scan: what is brighter than air, on whatever scale."""

import math
from dataclasses import dataclass

import numpy as np

from medunet_monai.plan import Plan
from medunet_monai.preprocessing.axes import Box, SliceAxes, span
from medunet_monai.preprocessing.intensity import AIR, View, body_range
from medunet_monai.preprocessing.sampling import sample_grid
from medunet_monai.scan import Scan

_MARGIN_MM = 8
_TABLE_MM = 5  # a CT table's shell is thinner than twice this
_OUTLINE_EVERY_MM = 8  # the body's outline changes little over this distance
_SPECK = 0.02  # rows with less than this share of the fullest row's tissue are noise
_LEVEL_SAMPLES = 30_000
_COARSE_SAMPLES = 48  # per axis
_AIR_HU = -1000


def tissue_level(values: np.ndarray) -> float:
    """The value above which a voxel is tissue."""
    air, bright = body_range(values)
    on_body_scale = abs(air) < 0.02 and abs(bright - 1) < 0.2
    return AIR if on_body_scale else air + AIR * (bright - air)


@dataclass(frozen=True, eq=False)
class Body:
    """The tissue on a coarse grid, in the scan's stored order."""

    mask: np.ndarray
    steps: np.ndarray  # voxels between two samples, per axis

    def section_areas(self, axis: int) -> np.ndarray:
        return np.moveaxis(self.mask, axis, 0).sum(axis=(1, 2))


def find_body(scan: Scan) -> Body:
    steps = -(-np.array(scan.voxels.shape[1:]) // _COARSE_SAMPLES)
    values = scan.voxels[0, :: steps[0], :: steps[1], :: steps[2]].astype(float)
    if np.mean(abs(values - _AIR_HU) < 50) > 0.02:
        values = values.clip(_AIR_HU, None)  # CT scanners pad the corners with values far below air
    return Body(values > tissue_level(values), steps)


def working_box(scaled: View, axes: SliceAxes, plan: Plan) -> Box | None:
    """The part of a view that is worth showing to the network, if any is."""
    if plan.skip_air:
        return body_box(scaled, axes, without_table="CT" in plan.modalities)
    return tuple(slice(0, size) for size in scaled.shape[1:])


def body_box(scaled: View, axes: SliceAxes, *, without_table: bool = False) -> Box | None:
    """Slices, rows and columns around the body in a view. The margin may reach past the array."""
    samples = scaled[:, *sample_grid(scaled.shape[1:], _LEVEL_SAMPLES)]
    levels = np.array([tissue_level(channel) for channel in samples], dtype=np.float32)[:, None, None]

    def tissue(index: int) -> np.ndarray:
        return np.asarray((scaled[:, index] > levels).any(axis=0))

    slices = range(scaled.shape[1])
    first = next((index for index in slices if tissue(index).any()), None)
    if first is None:
        return None
    last = next(index for index in reversed(slices) if tissue(index).any())
    gaps = [math.ceil(_TABLE_MM / spacing) for spacing in axes.spacing[1:]]
    in_plane = np.zeros_like(tissue(first), dtype=np.int32)
    for index in {*range(first, last, max(1, int(_OUTLINE_EVERY_MM / axes.spacing[0]))), last}:
        in_plane += _solid(tissue(index), gaps) if without_table else tissue(index)
    if not in_plane.any():  # all of it is as thin as a table
        return body_box(scaled, axes)
    box = [slice(first, last + 1)]
    for counts, spacing in zip((in_plane.sum(axis=1), in_plane.sum(axis=0)), axes.spacing[1:], strict=True):
        tight = span(counts > _SPECK * counts.max())
        margin = math.ceil((_MARGIN_MM + without_table * _TABLE_MM) / spacing)
        box.append(slice(tight.start - margin, tight.stop + margin))
    return tuple(box)


def _solid(tissue: np.ndarray, gaps: list[int]) -> np.ndarray:
    """The pixels that have tissue `gaps` away on all four sides, which a table's thin shell has not."""
    rows, columns = gaps
    solid = np.zeros_like(tissue)
    solid[rows:-rows] = tissue[rows:-rows] & tissue[: -2 * rows] & tissue[2 * rows :]
    solid[:, columns:-columns] &= tissue[:, : -2 * columns] & tissue[:, 2 * columns :]
    solid[:, :columns] = solid[:, -columns:] = False
    return solid
