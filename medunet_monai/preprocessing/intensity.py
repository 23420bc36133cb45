"""Intensity scaling that padding, storage order, units and a few wild voxels do not change."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from medunet_monai.plan import Plan
from medunet_monai.preprocessing.axes import SliceAxes, bounding_box
from medunet_monai.preprocessing.modality import STORED_OFFSET, hounsfield_offset, modality_of
from medunet_monai.preprocessing.sampling import sample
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


@dataclass(frozen=True, kw_only=True, eq=False)
class Scaling:
    """How one channel's stored values become the network's."""

    limits: tuple[float, float]
    zero: float
    unit: float
    padding: tuple[np.ndarray, ...] = ()  # for each padded axis, a (1, I, J, K) mask of where it stays zero

    def apply(self, stored: np.ndarray, out: np.ndarray) -> None:
        np.clip(stored, np.float32(self.limits[0]), np.float32(self.limits[1]), out=out, casting="unsafe")
        out -= np.float32(self.zero)
        out /= np.float32(self.unit)


class ScaledView:
    """`axes.view` of the scan as the plan scales it, worked out for the part that is read and never held whole.

    It is indexed like the array that it stands for, with `:` for the channels.
    """

    def __init__(self, scan: Scan, plan: Plan, axes: SliceAxes) -> None:
        self._stored = axes.view(scan.voxels)
        self._scalings = _find_scalings(scan, plan)
        self._paddings = [[axes.view(mask)[0] for mask in scaling.padding] for scaling in self._scalings]
        self.shape = self._stored.shape

    def __getitem__(self, key: tuple[Any, ...]) -> np.ndarray:
        stored = self._stored[key]
        scaled = np.empty_like(stored, dtype=np.float32)
        for source, target, scaling, padding in zip(stored, scaled, self._scalings, self._paddings, strict=True):
            scaling.apply(source, target)
            for mask in padding:
                np.copyto(target, 0, where=mask[key[1:]])
        return scaled


View = np.ndarray | ScaledView  # scaled voxels as (channels, slices, rows, columns)


def scale_intensity(scan: Scan, plan: Plan) -> np.ndarray:
    """The voxels as float32, each channel or frame scaled by itself as the plan says for the scan's modality."""
    return ScaledView(scan, plan, SliceAxes.as_stored(scan))[:, :]


def _find_scalings(scan: Scan, plan: Plan) -> list[Scaling]:
    is_ct = taken_as_ct(scan, plan)
    rule, limits = plan.scaling_for("CT" if is_ct else None), plan.intensity_range
    if is_ct and limits and limits[0] < STORED_OFFSET / 2:  # a higher range was learned on stored values
        offset = hounsfield_offset(scan)
        limits = (limits[0] + offset, limits[1] + offset)
    axes, scalings = SliceAxes.of(scan, plan.plane), []
    for channel in scan.voxels:
        box = bounding_box(channel) if scan.calibrated else tuple(slice(0, size) for size in channel.shape)
        if box is None:
            scalings.append(Scaling(limits=(0, 0), zero=0, unit=1))
            continue
        low, high, zero, unit = _levels(sample(axes.view(channel[box][None])[0]), rule, limits)
        stays_zero = min(max(0, low), high) == zero
        padding = () if stays_zero else _padding(box, channel.shape)
        scalings.append(Scaling(limits=(low, high), zero=zero, unit=unit, padding=padding))
    return scalings


def _levels(values: np.ndarray, rule: str, limits: tuple[float, float] | None) -> tuple[float, float, float, float]:
    """The lowest and highest values to keep, the value that becomes 0, and the difference that becomes 1."""
    if rule == "zscore":
        low, high = np.percentile(values, (0.1, 99.9))
        values = values.clip(low, high)
        unit = float(values.std()) or 1.0
        return low - unit, high + unit, values.mean(), unit
    if rule == "range" and limits:
        return *limits, limits[0], limits[1] - limits[0]
    air, bright = body_range(values)
    return air, air + BRIGHTEST * (bright - air), air, bright - air


def _padding(content: tuple[slice, ...], shape: tuple[int, ...]) -> tuple[np.ndarray, ...]:
    lines = (
        (places < part.start) | (places >= part.stop)
        for places, part in zip(np.indices(shape, sparse=True), content, strict=True)
    )
    return tuple(np.broadcast_to(line, (1, *shape)) for line in lines if line.any())
