import nibabel as nib
import numpy as np
import pytest

from medunet_monai.errors import InputError
from medunet_monai.preprocessing.axes import SliceAxes
from medunet_monai.preprocessing.body import find_body, working_box
from medunet_monai.preprocessing.intensity import scale_intensity
from medunet_monai.preprocessing.modality import modality_of
from medunet_monai.preprocessing.planes import best_plane, can_be_cut
from medunet_monai.preprocessing.suitability import check_scan
from medunet_monai.scan import Scan
from tests.helpers import ORIENTATIONS, greys_plan

BOTH = greys_plan(modality="MR", other_modalities=("CT",), intensity_range=(-180.0, 260.0), skip_air=True)
EVERY_PLANE = greys_plan(other_planes=("coronal", "sagittal"), window=(192, 144))
X, Y, _ = np.mgrid[-128:128:2, -128:128:2, :6]
RADIUS = np.hypot(X, Y)
TISSUES = [RADIUS < 12, np.hypot(abs(X) - 36, Y) < 20, RADIUS < 64, RADIUS < 80, (abs(Y + 112) < 3) & (abs(X) < 120)]
NOISE = np.random.default_rng(0).normal(0, 10, X.shape)
HOUNSFIELD = (np.select(TISSUES, [600, -850, 50, -100, 200], -1000) + NOISE).round()  # spine, lungs, muscle, fat, table
MR = abs(np.select(TISSUES[:4], [300, 20, 500, 1100], 20) + NOISE).round()


def scan(voxels, spacing=(2, 2, 5), **fields):
    return Scan(voxels=voxels[None], affine=np.diag([*spacing, 1.0]), **fields)


@pytest.mark.parametrize("header", [None, "OT", "CT"])
@pytest.mark.parametrize("offset", [0, 1024])
def test_ct_is_known_and_scaled_by_its_range_however_it_is_stored(header, offset):
    given = scan(HOUNSFIELD + offset, modality=header)
    check_scan(given, BOTH)
    assert modality_of(given) == "CT"
    np.testing.assert_allclose(scale_intensity(given, BOTH)[0], (HOUNSFIELD.clip(-180, 260) + 180) / 440, atol=1e-6)


@pytest.mark.parametrize("gain", np.geomspace(0.5, 5, 25))
def test_mr_at_any_gain_is_not_taken_for_ct(gain):
    assert modality_of(scan(MR * gain)) is None


def test_mr_is_scaled_as_in_a_plan_for_mr_alone():
    np.testing.assert_array_equal(scale_intensity(scan(MR), BOTH), scale_intensity(scan(MR), greys_plan()))


@pytest.mark.parametrize(
    ("given", "plan", "reason"),
    [
        (scan(MR, modality="PT"), BOTH, "says PT, and this bundle is for MR and CT"),
        (scan((HOUNSFIELD.clip(-160, 240) + 160) / 2, modality="CT"), BOTH, "not Hounsfield"),
        (scan(HOUNSFIELD + 1024), greys_plan(modality="MR"), "look like CT"),
        (scan(MR), greys_plan(modality="CT", scaling="range", intensity_range=(-180.0, 260.0)), "not Hounsfield"),
    ],
)
def test_what_a_plan_has_not_learned_is_refused(given, plan, reason):
    with pytest.raises(InputError, match=reason):
        check_scan(given, plan)


@pytest.mark.parametrize("scaled", [scale_intensity(scan(HOUNSFIELD), BOTH)[0], (MR - MR.mean()) / MR.std(), MR])
def test_the_body_is_found_on_any_scale_and_without_the_table(scaled):
    axes = SliceAxes.of(scan(scaled), "axial")
    slices, *sides = working_box(axes.view(scaled[None]), axes, BOTH)
    assert slices == slice(0, 6) and all(18 <= side.start <= 22 and 106 <= side.stop <= 110 for side in sides)


def test_a_cts_padded_corners_are_not_the_level_of_air():
    plain, padded = (find_body(scan(np.where(RADIUS > 128, low, HOUNSFIELD))).mask for low in (-1000, -3024))
    assert np.mean(plain != padded) < 0.01 and 0.2 < plain.mean() < 0.4


@pytest.mark.parametrize(
    ("shape", "spacing", "best", "learnable"),
    [
        ((256, 256, 30), (1.6, 1.6, 9), "axial", "axial coronal sagittal"),
        ((256, 256, 20), (1.6, 1.6, 14), "axial", "axial"),
        ((200, 200, 200), (1.5, 1.5, 1.5), "axial", "axial coronal sagittal"),
        ((240, 30, 240), (1.5, 6, 1.5), "coronal", "axial coronal sagittal"),
        ((240, 6, 240), (1.5, 2, 1.5), "coronal", "coronal"),
        ((1, 240, 240), (1, 1.5, 1.5), "sagittal", "sagittal"),
    ],
)
def test_planes_follow_the_scans_resolution_and_breadth_in_any_storage_order(shape, spacing, best, learnable):
    for orientation in ORIENTATIONS[::5]:
        voxels = nib.orientations.apply_orientation(np.broadcast_to(0, shape), orientation)
        given = Scan(
            voxels=voxels[None], affine=np.diag([*spacing, 1]) @ nib.orientations.inv_ornt_aff(orientation, shape)
        )
        assert best_plane(given, EVERY_PLANE) == best and best_plane(given, greys_plan()) == "axial"
        assert [plane for plane in EVERY_PLANE.planes if can_be_cut(given, plane, EVERY_PLANE)] == learnable.split()
