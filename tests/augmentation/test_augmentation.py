import pytest
import torch

import medunet_monai as medunet
from tests.helpers import greys_plan

CONTRASTS = ["RandIntensityCurved", "RandTissueIntensityd", "RandConvolutiond"]
QUALITIES = ["RandShadingd", "RandExposured", "RandResolutiond", "RandNoised"]


@pytest.fixture
def batch():
    """Class 1 lies before class 2 along the rows, in three neighbouring slices."""
    torch.manual_seed(0)
    label = torch.zeros(64, 3, 96, 96, dtype=torch.long)
    label[..., 30:46, 34:62], label[..., 50:66, 34:62] = 1, 2
    return {"image": label / 2, "label": label, "centre": torch.full((64, 2), 48.0)}


def class_1_comes_first(label):
    rows = torch.arange(label.shape[2])[:, None]
    first, second = (((label == index) * rows).sum((1, 2, 3)) / (label == index).sum((1, 2, 3)) for index in (1, 2))
    return first < second


def test_warps_move_labels_with_their_images_and_never_swap_sides(batch):
    result = medunet.RandWindowd(plan=greys_plan(window=(64, 48)), prob=1)(batch)
    assert result["image"].shape == (64, 3, 64, 48)
    assert ((result["image"] * 2).round() == result["label"]).float().mean() > 0.97
    assert class_1_comes_first(result["label"]).all()


def test_allowed_flips_are_made(batch):
    result = medunet.RandWindowd(plan=greys_plan(window=(64, 48), flips=(0,)))(batch)
    assert 10 < class_1_comes_first(result["label"]).sum() < 54


def test_an_unwarped_window_is_an_exact_crop(batch):
    result = medunet.RandWindowd(plan=greys_plan(window=(64, 48)), prob=0)(batch)
    torch.testing.assert_close(result["image"], batch["image"][..., 16:80, 24:72])


@pytest.mark.parametrize("name", CONTRASTS + QUALITIES)
def test_intensity_changes_vary_by_sample_and_keep_air_dark(name, batch):
    image = getattr(medunet, name)(prob=1)(batch)["image"]
    assert image.isfinite().all() and not torch.allclose(image[0], image[1])
    assert image[..., :20, :].abs().max() < 1e-4
    assert torch.equal(getattr(medunet, name)(prob=0)(batch)["image"], batch["image"])


def test_a_tight_field_of_view_blanks_labels_with_their_pixels(batch):
    result = medunet.RandFieldOfViewd(prob=1, most=0.45)(batch)
    assert torch.equal(result["image"], result["label"] / 2) and not torch.equal(result["label"], batch["label"])


@pytest.mark.parametrize(("any_roll", "plane", "rolls"), [(True, 2, True), (True, 1, False), (False, 2, False)])
def test_only_axial_windows_roll_and_only_if_the_plan_says_so(any_roll, plane, rolls, batch):
    window = medunet.RandWindowd(plan=greys_plan(window=(64, 64), any_roll=any_roll), roll_prob=1)
    result = window(batch | {"plane": torch.full((64,), plane)})
    assert (class_1_comes_first(result["label"]).sum() < 50) == rolls
