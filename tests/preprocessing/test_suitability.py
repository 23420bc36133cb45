import numpy as np
import pytest

from medunet_monai.datasets.phantom import phantom
from medunet_monai.errors import InputError
from medunet_monai.preprocessing.intensity import scale_intensity
from medunet_monai.preprocessing.suitability import check_scan, fit_channels
from medunet_monai.scan import Scan
from tests.helpers import greys_plan

PLAN = greys_plan(modality="MR", left_classes=(2,))
MR = phantom(0).scan.voxels
HOUNSFIELD = np.where(MR > 100, MR / 10 - 20, -1000)


def scan(voxels=MR, spacing=(4, 4, 12), **fields):
    return Scan(voxels=voxels, affine=np.diag([*spacing, 1.0]), **fields)


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        (scan(modality="CT"), "header says CT"),
        (scan(HOUNSFIELD), "Hounsfield"),
        (scan(oriented=False), "left and right"),
        (scan(calibrated=False), "no pixel size"),
        (scan(spacing=(4, 40, 4)), "too coarse"),
        (scan(spacing=(0.004, 0.004, 0.012)), "units"),
        (scan(spacing=(4000, 4000, 12000)), "past the limit"),
        (scan(MR[:, :, :1], (2, 2, 2)), "too coarse"),
    ],
)
def test_an_unsuitable_scan_is_refused_with_the_reason(given, reason):
    with pytest.raises(InputError, match=reason):
        check_scan(given, PLAN)


@pytest.mark.parametrize("voxels", [MR, (MR - MR.mean()) / MR.std(), MR / 1e6, MR + 3000.0, MR - 1024.0])
def test_mr_in_any_units_is_accepted_and_scaled_alike(voxels):
    check_scan(scan(voxels), PLAN)
    np.testing.assert_allclose(scale_intensity(scan(voxels), PLAN), scale_intensity(scan(), PLAN), atol=0.01)


def test_a_few_wild_voxels_do_not_darken_the_rest():
    spiked = MR.astype(np.float32)
    spiked[0, 40:43, 40:43, 8] = 1e9
    assert np.mean(np.abs(scale_intensity(scan(spiked), PLAN) - scale_intensity(scan(), PLAN))) < 1e-3


def test_pictures_take_the_plans_channels_and_scans_must_have_them():
    grey = scan(MR[..., :1], calibrated=False)
    colour = scan(fit_channels(grey, greys_plan(channels=3)), calibrated=False)
    np.testing.assert_allclose(fit_channels(colour, PLAN), grey.voxels, atol=1e-3)
    with pytest.raises(InputError, match="takes 2"):
        fit_channels(scan(), greys_plan(channels=2))
