"""From the training cases' fingerprints to a plan. `docs/training.md` states these rules."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from tqdm import tqdm

from medunet_monai.datasets.records import Case, LabelledSet
from medunet_monai.errors import DatasetError, OptionError
from medunet_monai.inference.upright import MAX_TILT
from medunet_monai.plan import ACQUIRED, SIZE_MULTIPLE, Plan
from medunet_monai.training.fingerprint import Fingerprint

MEASURED_CASES = 200
_THINNEST_PIXELS = 9  # slices are shrunk until the thinnest class is this thick...
_SMALLEST_SIDE = 128  # ...or until they are this small
_WHOLE_SLICE_PIXELS = 224 * 224
_PATCH_SIDES = (128, 256)
_NEARLY_ALL = 0.9
_STOUT = 0.2  # in anything thinner, such as a vessel tree, one small gap would cost a whole branch
_OFF_CENTRE = 0.05
_CT_MARGIN = 50  # Hounsfield units of surroundings kept on each side of the labelled range


def make_plan(dataset: LabelledSet, cases: Sequence[Case], overrides: Mapping[str, Any]) -> Plan:
    """An override also steers the fields that depend on it: a finer `spacing` gives a larger `window`."""
    names = tuple(overrides.get("class_names", dataset.class_names))
    if len(names) != len(dataset.class_names):
        raise OptionError(
            f"class_names has {len(names)} names, but the labels have {len(dataset.class_names)} classes."
        )
    measured = cases[:: math.ceil(len(cases) / MEASURED_CASES)]
    prints = [
        Fingerprint.of(case.read(), names, overrides.get("plane", ACQUIRED))
        for case in tqdm(measured, "Measuring", unit="case", delay=3, leave=False)
    ]
    if all(np.isnan(one.thickness[1:]).all() for one in prints):
        raise DatasetError("The training cases' labels hold nothing but background.")
    if overrides.get("channels", prints[0].channels) != prints[0].channels:
        raise OptionError(f"channels must be {prints[0].channels}, as in the data, not {overrides['channels']!r}.")
    values = {"class_names": names, "channels": prints[0].channels, **overrides}
    for rule in (_intensities, _geometry, _window, _anatomy):
        Plan(**values)  # a bad override is named before a rule trips over it
        values = rule(prints, {"modality": dataset.modality, **values}) | values
    return Plan(**values)


def _intensities(prints: list[Fingerprint], known: Mapping[str, Any]) -> dict[str, Any]:
    modality = known["modality"] or Counter(one.modality for one in prints).most_common(1)[0][0]
    in_air = np.median([one.air_share for one in prints]) > 0.15
    ranges = np.array([one.foreground_range or (np.nan, np.nan) for one in prints])
    values: dict[str, Any] = {"modality": modality, "scaling": "body" if in_air else "zscore"}
    if modality == "CT" and prints[0].calibrated and prints[0].channels == 1:
        low, high = np.nanpercentile(ranges[:, 0], 10) - _CT_MARGIN, np.nanpercentile(ranges[:, 1], 90) + _CT_MARGIN
        values |= {"scaling": "range", "intensity_range": (float(round(low, -1)), float(round(high, -1)))}
    by_body = known.get("scaling", values["scaling"]) == "body"
    return values | {
        "skip_air": by_body and all(one.labels_in_body for one in prints),
        "vary_contrast": by_body and modality in (None, "MR") and prints[0].channels == 1,
    }


def _extents(prints: list[Fingerprint], known: Mapping[str, Any]) -> np.ndarray:
    return np.array([one.body_extent if known["skip_air"] else one.extent for one in prints])


def _class_medians(values: Any) -> np.ndarray:
    return np.ma.median(np.ma.masked_invalid(values), axis=0).filled(np.nan)


def _geometry(prints: list[Fingerprint], known: Mapping[str, Any]) -> dict[str, Any]:
    longest = _extents(prints, known).max(axis=1)
    if not prints[0].calibrated:
        thinnest = np.nanmin(_class_medians([one.thickness / side for one, side in zip(prints, longest, strict=True)]))
        side = max(_SMALLEST_SIDE, _rounded_up(_THINNEST_PIXELS / thinnest))
        return {"longest_side": side if side < min(np.median(longest), 8192) else None}
    thinnest = np.nanmin(_class_medians([one.thickness for one in prints]))
    coarsest = min(thinnest / _THINNEST_PIXELS, np.median(longest) / _SMALLEST_SIDE)
    # Square pixels, so that turning a slice does not shear it.
    pixel = float(f"{max(np.median([min(one.axes.spacing[1:]) for one in prints]), coarsest):.2g}")
    plane, count = Counter(one.axes.plane for one in prints).most_common(1)[0]
    straight = np.mean([one.axes.tilt <= MAX_TILT for one in prints]) >= _NEARLY_ALL
    agreed = count >= _NEARLY_ALL * len(prints)
    return {
        "spacing": (pixel, pixel),
        "plane": plane if agreed else ACQUIRED,
        "upright": bool(agreed and straight and all(one.oriented and one.slices > 1 for one in prints)),
    }


def _window(prints: list[Fingerprint], known: Mapping[str, Any]) -> dict[str, Any]:
    """Whole slices where they are small enough; else patches, larger for thicker structures."""
    extents = _extents(prints, known)
    if known.get("spacing"):
        scale = np.ones_like(extents) / known["spacing"]
    else:
        longest = extents.max(axis=1, keepdims=True)
        scale = (known.get("longest_side") or longest) / longest
    window = [max(2 * SIZE_MULTIPLE, _rounded_up(size)) for size in np.median(extents * scale, axis=0)]
    if math.prod(window) > _WHOLE_SLICE_PIXELS:
        thickest = np.nanmax(_class_medians([one.thickness[1:] for one in prints] * scale[:, :1]))
        window = [min(size, int(np.clip(_rounded_up(8 * thickest), *_PATCH_SIDES))) for size in window]
    return {"window": tuple(window)}


def _rounded_up(size: float) -> int:
    return math.ceil(size / SIZE_MULTIPLE) * SIZE_MULTIPLE


def _anatomy(prints: list[Fingerprint], known: Mapping[str, Any]) -> dict[str, Any]:
    names = known["class_names"]
    sides: dict[str, list[int]] = {"left": [], "right": []}
    single_piece, volumes = [], [None] * len(names)
    for index in range(1, len(names)):
        showing = [one for one in prints if not np.isnan(one.volumes_ml[index])]
        side = next((word for word in re.findall("[a-z]+", names[index].lower()) if word in sides), None)
        if side is None and known["skip_air"] and len(showing) > 1 and all(one.oriented for one in showing):
            offsets = np.array([one.rightward[index] for one in showing])
            side = "right" if offsets.min() > _OFF_CENTRE else "left" if offsets.max() < -_OFF_CENTRE else None
        if side:
            sides[side].append(index)
        # Only for a class that is always there: lesions come and go, and the next patient may have two.
        if len(showing) >= max(2, _NEARLY_ALL * len(prints)):
            stout = np.median([one.stoutness[index] for one in showing]) >= _STOUT
            if stout and np.mean([one.one_piece[index] for one in showing]) >= _NEARLY_ALL:
                single_piece.append(index)
            if all(one.calibrated and one.slices > 1 for one in showing):
                sizes = [float(f"{one.volumes_ml[index]:.2g}") for one in showing]
                volumes[index] = (min(sizes), max(sizes))  # type: ignore[call-overload]
    free = not prints[0].calibrated and not any(sides.values())
    return {
        "flips": (0, 1) if free else (),
        "left_classes": sides["left"],
        "right_classes": sides["right"],
        "single_piece": single_piece,
        "volumes_ml": volumes,
    }
