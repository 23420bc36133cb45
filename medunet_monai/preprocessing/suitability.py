"""Whether a plan's network can be trusted with a scan."""

import math

import numpy as np

from medunet_monai.errors import InputError
from medunet_monai.plan import Plan
from medunet_monai.preprocessing.intensity import taken_as_ct
from medunet_monai.preprocessing.modality import hounsfield_offset, modality_of, stated_modality
from medunet_monai.preprocessing.planes import MAX_COARSENESS, best_axes, coarseness
from medunet_monai.preprocessing.slices import planned_size
from medunet_monai.scan import Scan

MIN_PIXELS = 8
MAX_SLICE_PIXELS = 2**27
MAX_PLANNED_VOXELS = 2**30
_LUMINANCE = np.array([0.299, 0.587, 0.114], dtype=np.float32)


def fit_channels(scan: Scan, plan: Plan) -> np.ndarray:
    """The voxels with the plan's channels or, for a one-channel plan, with any number of frames."""
    have = scan.voxels.shape[0]
    if not scan.calibrated and (have, plan.channels) == (3, 1):
        return np.einsum("c,cijk->ijk", _LUMINANCE, scan.voxels)[None]
    if not scan.calibrated and (have, plan.channels) == (1, 3):
        return scan.voxels.repeat(3, axis=0)
    if plan.channels not in (1, have):
        raise InputError(f"it has {have} channel(s), and this bundle takes {plan.channels}. Stack them in one file.")
    return scan.voxels


def check_scan(scan: Scan, plan: Plan) -> None:
    if plan.spacing and not scan.calibrated:
        raise InputError(
            "it has no pixel size or orientation (a picture, or an image with no affine), and this bundle needs both. "
            "Give it the DICOM or NIfTI."
        )
    if plan.sided and scan.calibrated and not scan.oriented:
        raise InputError(
            "its header does not settle left and right, and this bundle's labels are sided. "
            "Convert it again from DICOM, or repair its qform and sform."
        )
    _check_size(scan, plan)
    _check_modality(scan, plan)


def _check_size(scan: Scan, plan: Plan) -> None:
    axes = best_axes(scan, plan)
    slices, *stored = axes.view(scan.voxels).shape[1:]
    size = planned_size(tuple(stored), axes, plan)
    pixels = " × ".join(f"{mm:.3g}" for mm in axes.spacing[1:])
    if math.prod(size) > MAX_SLICE_PIXELS or slices * math.prod(size) > MAX_PLANNED_VOXELS:
        raise InputError(
            f"at this bundle's pixel size it would be {size[0]} × {size[1]} × {slices} voxels, past the limit. "
            f"Check its spacing ({pixels} mm) and units."
        )
    if not plan.spacing:
        return
    if min(stored) == 1 or coarseness(axes, plan) > MAX_COARSENESS:
        raise InputError(
            f"its {axes.plane} slices would be {stored[0]} × {stored[1]} pixels of {pixels} mm, far too coarse for "
            f"this bundle's {plan.spacing[0]:.3g} mm. Use a series acquired in that plane, or check the units."
        )
    if max(size) < MIN_PIXELS:
        raise InputError(
            f"its slices are only {stored[0] * axes.spacing[1]:.3g} mm wide, too small for this bundle. "
            "Check its spacing and units."
        )


def _check_modality(scan: Scan, plan: Plan) -> None:
    if not {"MR", "CT"} & set(plan.modalities) or not scan.calibrated:
        return
    stated, found = stated_modality(scan), None
    if stated and stated not in plan.modalities:
        found = f"its header says {stated}"
    elif "CT" not in plan.modalities and modality_of(scan) == "CT":
        found = "its values look like CT's Hounsfield units"
    if found:
        raise InputError(
            f"{found}, and this bundle is for {' and '.join(plan.modalities)}. Use a bundle trained on that modality."
        )
    expects_negatives = plan.intensity_range is not None and plan.intensity_range[0] < -50
    if expects_negatives and taken_as_ct(scan, plan) and scan.voxels.min() > -20 and not hounsfield_offset(scan):
        raise InputError(
            "its values are not Hounsfield units, and this bundle needs those for CT. "
            "Give it the CT as it was acquired, before any windowing, or use a bundle for the scan's modality."
        )
