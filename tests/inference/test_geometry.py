"""Wherever and however a scan is stored, its labels lie on the same anatomy."""

import nibabel as nib
import numpy as np
import pytest
import torch
from scipy import ndimage
from scipy.spatial.transform import Rotation

import medunet_monai as medunet
from tests.helpers import ORIENTATIONS, Greys, dice, greys_plan, reoriented, tensor

PLAN = greys_plan(skip_air=True, upright=True, left_classes=(2,), single_piece=(2,))


def segmented(voxels, affine, plan=PLAN, network=None, **options):
    item = medunet.ScaleIntensityByPland("image", plan)(
        medunet.CheckScand("image", plan)({"image": tensor(voxels, affine)})
    )
    inferer = medunet.SliceStreamInferer(plan=plan, device="cpu", engine="torch", precision="fp32", **options)
    item["pred"] = inferer(item["image"][None], network or Greys())[0]
    result = medunet.CleanUpd("pred", plan)(item)["pred"]
    np.testing.assert_array_equal(result.affine, affine)
    return result[0].numpy()


def world(shape, affine):
    return nib.affines.apply_affine(affine, np.indices(shape).transpose(1, 2, 3, 0))


def ball_in_a_body(random, degrees=0.0):
    spacing = random.uniform((1, 1, 2), (3, 3, 5))
    shape, axis = np.ceil(random.uniform(130, 150, 3) / spacing).astype(int), random.normal(size=3)
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_rotvec(axis / np.linalg.norm(axis) * degrees, degrees=True).as_matrix() * spacing
    middle = random.uniform(-200, 200, 3)
    affine[:3, 3] = middle - affine[:3, :3] @ (shape - 1) / 2
    places = world(shape, affine) - middle
    ball = np.linalg.norm(places - random.uniform(-15, 15, 3), axis=-1) < 24
    return 500.0 * (np.linalg.norm(places, axis=-1) < 60) + 500 * ball, affine, ball


@pytest.fixture(scope="module")
def lopsided():
    """Random kernels see direction, so any flip or swap of a slice or its neighbours changes their labels."""
    torch.manual_seed(0)
    network = torch.nn.Conv2d(3, 3, 5, padding=2, bias=False)
    network.weight.data -= network.weight.mean((1, 2, 3), keepdim=True)
    return {"plan": greys_plan(skip_air=True, context_mm=(-4, 4)), "network": network}


@pytest.fixture(scope="module")
def textured():
    voxels = ndimage.gaussian_filter(np.random.default_rng(0).uniform(200, 1000, (37, 30, 7)), 1).round()
    return np.pad(voxels, ((4, 6), (5, 3), (0, 0))), np.diag([1.5, 1.7, 4.0, 1.0])


def test_all_48_orientations_give_the_same_labels(textured, lopsided):
    expected = segmented(*textured, **lopsided)
    assert len(ORIENTATIONS) == 48 and len(np.unique(expected)) == 3
    for orientation in ORIENTATIONS:
        found = segmented(*reoriented(*textured, orientation), **lopsided)
        np.testing.assert_array_equal(found, nib.orientations.apply_orientation(expected, orientation))


def test_zero_padding_and_intensity_units_change_no_label(textured, lopsided):
    voxels, affine = textured
    expected = segmented(voxels, affine, **lopsided)
    padded = segmented(np.pad(voxels, ((40, 3), (0, 25), (2, 1))), affine, **lopsided)
    np.testing.assert_array_equal(padded[40:-3, :-25, 2:-1], expected)
    for factor in (2.0**-20, 4096):
        np.testing.assert_array_equal(segmented(voxels * factor, affine, **lopsided), expected)


@pytest.mark.parametrize("seed", range(16))
def test_labels_land_in_place_at_any_spacing_orientation_and_obliquity(seed):
    random = np.random.default_rng(seed)
    voxels, affine, ball = ball_in_a_body(random, degrees=4 * seed)
    orientation = ORIENTATIONS[random.integers(48)]
    ball, (voxels, affine) = reoriented(ball, affine, orientation)[0], reoriented(voxels, affine, orientation)
    found, places = segmented(voxels, affine, tta=seed % 4 == 1) == 2, world(ball.shape, affine)
    assert dice(found, ball) > 0.95
    assert np.linalg.norm(places[found].mean(0) - places[ball].mean(0)) < 0.3  # mm


@pytest.mark.parametrize("seed", range(4))
def test_sliding_windows_leave_no_seam(seed):
    voxels, affine, _ = ball_in_a_body(np.random.default_rng(seed))
    whole, tiled = (segmented(voxels, affine, greys_plan(tile=tile)) for tile in ((512, 512), (32, 48)))
    assert np.mean(whole != tiled) < 1e-4


def test_how_many_slices_are_streamed_at_once_changes_nothing(textured, lopsided, monkeypatch):
    expected = segmented(*textured, **lopsided)
    monkeypatch.setattr("medunet_monai.inference.inferer._SCORES_AT_ONCE", {"cpu": 1})
    np.testing.assert_array_equal(segmented(*textured, **lopsided), expected)


def test_a_blank_scan_has_no_labels():
    assert not segmented(np.zeros((40, 40, 4)), np.diag([2.0, 2, 4, 1])).any()


def test_an_ensemble_averages_members_of_different_pixel_sizes():
    voxels, affine, ball = ball_in_a_body(np.random.default_rng(0))
    blind = Greys()
    blind.score.weight.data.zero_()
    blind.score.bias.data.zero_()
    member = (greys_plan(skip_air=True, spacing=(1.5, 1.5)), Greys())
    assert not segmented(voxels, affine, network=blind).any()
    assert dice(segmented(voxels, affine, network=blind, ensemble=[member]) == 2, ball) > 0.95
    with pytest.raises(medunet.MedunetError, match="agree on class_names"):
        segmented(voxels, affine, ensemble=[(greys_plan(class_names=("a", "b", "c")), Greys())])
