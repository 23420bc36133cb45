"""Intensity scaling that padding, storage order, units and a few wild voxels do not change."""

import numpy as np

from medunet_monai.plan import Plan
from medunet_monai.preprocessing.axes import Box, SliceAxes, bounding_box
from medunet_monai.scan import Scan

AIR = 0.1  # on the body scale, where air is 0 and bright tissue is 1
BRIGHTEST = 1.5
_SAMPLE_SIZE = 300_000


def sample(volume: np.ndarray) -> np.ndarray:
    """An even subset of the voxels, enough for percentiles."""
    long_axes = max(1, sum(size > 64 for size in volume.shape))
    step = max(1, round((volume.size / _SAMPLE_SIZE) ** (1 / long_axes)))
    return volume[tuple(slice(None, None, step if size > 64 else 1) for size in volume.shape)].astype(float).ravel()


def content_sample(scan: Scan) -> np.ndarray:
    """A sample of the first channel, without any zero padding around it."""
    volume = SliceAxes.of(scan, "axial").view(scan.voxels)[0]
    return sample(volume[bounding_box(volume) or ()])


def looks_like_ct(values: np.ndarray) -> bool:
    """Hounsfield units put soft tissue just above 0, and air near −1000 or, in a tight crop, fat near −100."""

    def share(low: float, high: float) -> float:
        return float(np.mean((values > low) & (values < high) & (values != 0)))

    if share(-1100, -850) > 0.02:
        return share(-150, 150) > 2 * share(-700, -400) and share(-150, 150) > 0.02 and share(400, np.inf) < 0.15
    return share(-130, -60) > 0.05 and share(20, 200) > 0.25 and share(-np.inf, -150) < share(-130, -60)


def body_range(values: np.ndarray) -> tuple[float, float]:
    """The level of air, and the 99th percentile of what is not air."""
    air = float(np.percentile(values, 0.5))
    signal = values[values > air]
    if signal.size == 0:
        return air, air + 1
    body = signal[signal >= air + AIR * (np.percentile(signal, 98) - air)]
    return air, float(np.percentile(body, 99))


def scale_intensity(scan: Scan, plan: Plan) -> np.ndarray:
    """The voxels as float32, each channel or frame scaled by itself as the plan says."""
    scaled = np.zeros_like(scan.voxels, dtype=np.float32)
    axes = SliceAxes.of(scan, plan.plane)
    for source, target in zip(axes.view(scan.voxels), axes.view(scaled), strict=True):
        box: Box | None = bounding_box(source) if scan.calibrated else ()
        if box is not None:
            _scale(source[box], target[box], plan)
    return scaled


def _scale(source: np.ndarray, target: np.ndarray, plan: Plan) -> None:
    if plan.scaling == "zscore":
        values = sample(source)
        low, high = np.percentile(values, (0.1, 99.9))
        values = values.clip(low, high)
        zero, unit = values.mean(), values.std() or 1.0
        limits = (low - unit, high + unit)
    elif plan.scaling == "range" and plan.intensity_range:
        limits = plan.intensity_range
        zero, unit = limits[0], limits[1] - limits[0]
    else:
        zero, bright = body_range(sample(source))
        unit = bright - zero
        limits = (zero, zero + BRIGHTEST * unit)
    np.clip(source, np.float32(limits[0]), np.float32(limits[1]), out=target, casting="unsafe")
    target -= np.float32(zero)
    target /= np.float32(unit)
