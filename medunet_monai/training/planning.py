"""From the training cases' fingerprints to a plan. `docs/plan.md` states these rules."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from tqdm import tqdm

from medunet_monai.class_names import side_of
from medunet_monai.datasets.records import Case
from medunet_monai.errors import DatasetError, OptionError
from medunet_monai.inference.upright import MAX_TILT
from medunet_monai.plan import ACQUIRED, SIZE_MULTIPLE, Plan
from medunet_monai.preprocessing.modality import modality_of
from medunet_monai.training.fingerprint import Fingerprint

MEASURED_CASES = 200
_THINNEST_PIXELS = 9  # slices are shrunk until the thinnest class is this thick...
_SMALLEST_SIDE = 128  # ...or until they are this small
_AMPLE_PIXELS, _SMALLEST_PICTURE = 16, 64  # pictures shrink further while it stays this thick
_WHOLE_SLICE_PIXELS = 224 * 224
_MOST_OF_A_SLICE = 0.7  # of each side: a batch then holds twice as many scans
_PATCH_SIDES = (128, 256)
_PICTURE_PATCH_SIDES = (64, 256)  # more patches steady a batch's statistics, and only scans need their landmarks
_NEARLY_ALL = 0.9
_STOUT = 0.2  # in anything thinner, such as a vessel tree, one small gap would cost a whole branch
_OFF_CENTRE = 0.05
_THIN_SLICES = 1.5  # in pixels
_NEIGHBOURS = (-2, -1, 1, 2)
_BLEND_OF_THICKNESS, _BLEND_OF_DEPTH = 1 / 3, 1 / 8
_CT_MARGIN = 50  # Hounsfield units of surroundings kept on each side of the labelled range
_SOFT_TISSUE = (-180.0, 260.0)  # for CT without any label to measure


def make_plan(
    cases: Sequence[Case], class_names: Sequence[str], overrides: Mapping[str, Any], inherited: Plan | None = None
) -> Plan:
    """An override also steers the fields that depend on it: a finer `spacing` gives a larger `window`.

    An `inherited` plan, whose classes come first in `class_names`, is only widened to take in the cases.
    """
    names = tuple(class_names)
    prints = [
        Fingerprint.of(case.read(), names, overrides.get("plane", ACQUIRED))
        for case in tqdm(_measured(cases), "Measuring", unit="case", delay=3, leave=False)
    ]
    if overrides.get("channels", prints[0].channels) != prints[0].channels:
        raise OptionError(f"channels must be {prints[0].channels}, as in the data, not {overrides['channels']!r}.")
    values = {**overrides, "class_names": names, "channels": prints[0].channels}
    if inherited and bool(inherited.spacing) == prints[0].calibrated:
        plan = Plan(**_widened(inherited, prints, values) | values)
        return _with_organ_group(plan, overrides) if plan.organ_group else plan
    if all(np.isnan(one.thickness[1:]).all() for one in prints):
        raise DatasetError("The training cases' labels hold nothing but background.")
    for rule in (_intensities, _geometry, _window, _anatomy, _across_slices):
        Plan.check_fields(values)  # a bad override is named before a rule trips over it
        values = rule(prints, values) | values
    return _with_organ_group(Plan(**values), overrides)


def _with_organ_group(plan: Plan, overrides: Mapping[str, Any]) -> Plan:
    return replace(plan, organ_group=overrides.get("organ_group", plan.solid_organs_only))


def _measured(cases: Sequence[Case]) -> list[Case]:
    """An even sample that misses no modality."""
    by_modality = defaultdict(list)
    is_calibrated = len(cases) > MEASURED_CASES and cases[0].read().scan.calibrated
    for case in cases:
        by_modality[modality_of(case.read().scan) if is_calibrated else None].append(case)
    return [case for group in by_modality.values() for case in group[:: math.ceil(len(cases) / MEASURED_CASES)]]


def _widened(plan: Plan, prints: list[Fingerprint], known: Mapping[str, Any]) -> dict[str, Any]:
    values = {**vars(plan), **known}
    found = _intensities(prints, {"channels": known["channels"]})
    added = [one for one in (found["modality"], *found["other_modalities"]) if one and one not in plan.modalities]
    if plan.modalities and added:
        modalities = sorted([*plan.modalities, *added], key=lambda one: one == "CT")
        values |= {"modality": modalities[0], "other_modalities": modalities[1:]}
        if "CT" in added:
            values["intensity_range"] = found["intensity_range"]
        elif plan.modalities == ("CT",):
            values["scaling"] = found["scaling"]
    if plan.spacing and plan.plane != ACQUIRED:
        values["other_planes"] = list(dict.fromkeys([*plan.planes, *_planes(prints)]))[1:]
    anatomy = _anatomy(prints, values)
    for field in ("left_classes", "right_classes", "single_piece"):
        values[field] = [*getattr(plan, field), *(index for index in anatomy[field] if index >= plan.classes)]
    if values["left_classes"] or values["right_classes"]:
        values["flips"] = plan.flips if plan.sided else ()
    kept = plan.volumes_ml or (None,) * plan.classes
    values["volumes_ml"] = [*kept, *anatomy["volumes_ml"][plan.classes :]]
    return values


def _intensities(prints: list[Fingerprint], known: Mapping[str, Any]) -> dict[str, Any]:
    """CT is scaled by a fixed range, and all else by each scan's own values."""
    takes_range = prints[0].calibrated and prints[0].channels == 1
    declared = known.get("modality") if "other_modalities" not in known else None
    as_ct = [(declared or one.modality) == "CT" for one in prints]
    ct = [one for one, is_ct in zip(prints, as_ct, strict=True) if is_ct and takes_range]
    others = [one for one, is_ct in zip(prints, as_ct, strict=True) if not (is_ct and takes_range)]
    stated = [name for name, _ in Counter(one.modality for one in others if one.modality).most_common()]
    # Without a header nothing but CT can be told, and what lies beside CT in a set is nearly always MR.
    modalities = [*(stated or ["MR"] * bool(ct and others)), *["CT"] * bool(ct)]
    values: dict[str, Any] = {"modality": next(iter(modalities), None), "other_modalities": modalities[1:]}
    if "modality" in known:
        values["other_modalities"] = []
    in_air = bool(others) and np.median([one.air_share for one in others]) > 0.15
    values["scaling"] = "range" if not others else "body" if in_air else "zscore"
    if ct:
        values["intensity_range"] = _hounsfield_range([one.foreground_range for one in ct if one.foreground_range])
    by_body = known.get("scaling", values["scaling"]) == "body"
    modality = known.get("modality", values["modality"])
    return values | {
        "skip_air": by_body and all(one.labels_in_body for one in prints),
        "vary_contrast": by_body and modality in (None, "MR") and prints[0].channels == 1,
    }


def _hounsfield_range(ranges: list[tuple[float, float]]) -> tuple[float, float]:
    if not ranges:
        return _SOFT_TISSUE
    lows, highs = np.transpose(ranges)
    low, high = np.percentile(lows, 10) - _CT_MARGIN, np.percentile(highs, 90) + _CT_MARGIN
    return float(round(low, -1)), float(round(high, -1))


def _extents(prints: list[Fingerprint], known: Mapping[str, Any]) -> np.ndarray:
    return np.array([one.body_extent if known["skip_air"] else one.extent for one in prints])


def _class_medians(values: Any) -> np.ndarray:
    return np.ma.median(np.ma.masked_invalid(values), axis=0).filled(np.nan)


def _planes(prints: list[Fingerprint]) -> list[str]:
    """Those that more than a few cases were acquired in, the commonest first."""
    counts = Counter(one.axes.plane for one in prints).most_common()
    return [plane for plane, count in counts if count > (1 - _NEARLY_ALL) * len(prints)]


def _geometry(prints: list[Fingerprint], known: Mapping[str, Any]) -> dict[str, Any]:
    longest = _extents(prints, known).max(axis=1)
    if not prints[0].calibrated:
        thinnest = np.nanmin(_class_medians([one.thickness / side for one, side in zip(prints, longest, strict=True)]))
        floor = np.clip(_AMPLE_PIXELS / thinnest, _SMALLEST_PICTURE, _SMALLEST_SIDE)
        side = _rounded_up(max(floor, _THINNEST_PIXELS / thinnest))
        return {"longest_side": side if side < min(np.median(longest), 8192) else None}
    thinnest = np.nanmin(_class_medians([one.thickness for one in prints]))
    coarsest = min(thinnest / _THINNEST_PIXELS, np.median(longest) / _SMALLEST_SIDE)
    # Square pixels, so that turning a slice does not shear it.
    pixel = float(f"{max(np.median([min(one.axes.spacing[1:]) for one in prints]), coarsest):.2g}")
    planes, oriented = _planes(prints), all(one.oriented for one in prints)
    if planes[1:] and not oriented:
        planes = [ACQUIRED]
    straight = np.mean([one.axes.tilt <= MAX_TILT for one in prints]) >= _NEARLY_ALL
    return {
        "spacing": (pixel, pixel),
        "plane": planes[0],
        "other_planes": planes[1:],
        "upright": bool(oriented and straight and all(one.slices > 1 for one in prints)),
    }


def _window(prints: list[Fingerprint], known: Mapping[str, Any]) -> dict[str, Any]:
    """Small slices whole, most of middling ones, and else patches, larger for thicker structures."""
    extents = _extents(prints, known)
    if known.get("spacing"):
        scale = np.ones_like(extents) / known["spacing"]
    else:
        longest = extents.max(axis=1, keepdims=True)
        scale = (known.get("longest_side") or longest) / longest
    # To the nearest size: padding costs as much time as anatomy does.
    window = [max(2 * SIZE_MULTIPLE, _rounded(size)) for size in np.median(extents * scale, axis=0)]
    if math.prod(window) > _WHOLE_SLICE_PIXELS:
        thickest = np.nanmax(_class_medians([one.thickness[1:] for one in prints] * scale[:, :1]))
        sides = _PATCH_SIDES if prints[0].calibrated else _PICTURE_PATCH_SIDES
        return {"window": tuple(min(size, int(np.clip(_rounded_up(8 * thickest), *sides))) for size in window)}
    return {"window": tuple(min(size, max(_SMALLEST_SIDE, _rounded(_MOST_OF_A_SLICE * size))) for size in window)}


def _rounded(size: float) -> int:
    return round(size / SIZE_MULTIPLE) * SIZE_MULTIPLE


def _rounded_up(size: float) -> int:
    return math.ceil(size / SIZE_MULTIPLE) * SIZE_MULTIPLE


def _anatomy(prints: list[Fingerprint], known: Mapping[str, Any]) -> dict[str, Any]:
    names = known["class_names"]
    sides: dict[str, list[int]] = {"left": [], "right": []}
    single_piece, volumes = [], [None] * len(names)
    for index in range(1, len(names)):
        telling = [one for one in prints if one.whole[index]]
        showing = [one for one in telling if not np.isnan(one.volumes_ml[index])]
        side = side_of(names[index])
        if side is None and known["skip_air"] and len(showing) > 1 and all(one.oriented for one in showing):
            offsets = np.array([one.rightward[index] for one in showing])
            side = "right" if offsets.min() > _OFF_CENTRE else "left" if offsets.max() < -_OFF_CENTRE else None
        if side:
            sides[side].append(index)
        # Only for a class that is always there: lesions come and go, and the next patient may have two.
        if len(showing) >= max(2, _NEARLY_ALL * len(telling)):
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


def _across_slices(prints: list[Fingerprint], known: Mapping[str, Any]) -> dict[str, Any]:
    """Thin slices are shown with their neighbours. Thick ones differ too much, so their scores are blended."""
    if not known.get("spacing") or any(one.slices == 1 for one in prints):
        return {}
    pixel, gaps = min(known["spacing"]), np.array([one.axes.spacing[0] for one in prints])
    if np.mean(gaps <= _THIN_SLICES * pixel) >= _NEARLY_ALL and not known["other_planes"]:
        step = float(f"{max(pixel, np.median(gaps)):.2g}")
        return {"context_mm": [step * offset for offset in _NEIGHBOURS]}
    if len(known["single_piece"]) < len(known["class_names"]) - 1:  # blending would wear away specks and threads
        return {}
    thinnest = np.nanmin(_class_medians([one.thickness[1:] for one in prints]))
    shallowest = np.nanmin(_class_medians([one.depth[1:] for one in prints]))
    return {"blend_mm": float(f"{min(_BLEND_OF_THICKNESS * thinnest, _BLEND_OF_DEPTH * shallowest):.1g}")}
