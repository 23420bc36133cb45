"""Intensity scaling that padding, storage order, units and a few wild voxels do not change."""

import numpy as np

from medunet_monai.plan import Plan
from medunet_monai.preprocessing.axes import Box, SliceAxes, bounding_box
from medunet_monai.preprocessing.modality import STORED_OFFSET, hounsfield_offset, modality_of
from medunet_monai.preprocessing.modality import looks_like_ct as looks_like_ct
from medunet_monai.preprocessing.sampling import content_sample as content_sample
from medunet_monai.preprocessing.sampling import sample as sample
from medunet_monai.scan import Scan

AIR = 0.1  # on the body scale, where air is 0 and bright tissue is 1
BRIGHTEST = 1.5


def body_range(values: np.ndarray) -> tuple[float, float]:
    """The level of air, and the 99th percentile of what is not air."""
    air = float(np.percentile(values, 0.5))
    signal = values[values > air]
    if signal.size == 0:
        return air, air + 1
    body = signal[signal >= air + AIR * (np.percentile(signal, 98) - air)]
    return air, float(np.percentile(body, 99))


def taken_as_ct(scan: Scan, plan: Plan) -> bool:
    """A plan for CT alone takes every scan as CT; one for several modalities has to look."""
    return "CT" in plan.modalities and scan.calibrated and (not plan.other_modalities or modality_of(scan) == "CT")


def scale_intensity(scan: Scan, plan: Plan) -> np.ndarray:
    """The voxels as float32, each channel or frame scaled by itself as the plan says for the scan's modality."""
    is_ct = taken_as_ct(scan, plan)
    rule, limits = plan.scaling_for("CT" if is_ct else None), plan.intensity_range
    if is_ct and limits and limits[0] < STORED_OFFSET / 2:  # a higher range was learned on stored values
        offset = hounsfield_offset(scan)
        limits = (limits[0] + offset, limits[1] + offset)
    scaled = np.zeros_like(scan.voxels, dtype=np.float32)
    axes = SliceAxes.of(scan, plan.plane)
    for source, target in zip(axes.view(scan.voxels), axes.view(scaled), strict=True):
        box: Box | None = bounding_box(source) if scan.calibrated else ()
        if box is not None:
            _scale(source[box], target[box], rule, limits)
    return scaled


def _scale(source: np.ndarray, target: np.ndarray, rule: str, limits: tuple[float, float] | None) -> None:
    if rule == "zscore":
        values = sample(source)
        low, high = np.percentile(values, (0.1, 99.9))
        values = values.clip(low, high)
        zero, unit = values.mean(), values.std() or 1.0
        limits = (low - unit, high + unit)
    elif rule == "range" and limits:
        zero, unit = limits[0], limits[1] - limits[0]
    else:
        zero, bright = body_range(sample(source))
        unit = bright - zero
        limits = (zero, zero + BRIGHTEST * unit)
    np.clip(source, np.float32(limits[0]), np.float32(limits[1]), out=target, casting="unsafe")
    target -= np.float32(zero)
    target /= np.float32(unit)
