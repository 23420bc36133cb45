import pytest
import torch

from medunet_monai.augmentation.cysts import RandCystd
from medunet_monai.augmentation.disease import RandFluidd, RandLesiond
from medunet_monai.augmentation.fat import RandFatd
from tests.augmentation.test_fat_and_cysts import abdomen


@pytest.mark.parametrize("depth", [1, 3])
@pytest.mark.parametrize(("transform", "in_organs"), [(RandLesiond, True), (RandFluidd, False)])
def test_lesions_lie_inside_organs_and_fluid_outside_and_labels_stay(transform, in_organs, depth):
    batch = abdomen(1.0, depth)
    result = transform(prob=1)(batch)
    changed = (result["image"] - batch["image"]).abs() > 1e-6
    assert changed.flatten(1).any(1).float().mean() > 0.9
    assert ((batch["label"][changed] > 0) == in_organs).all()
    assert torch.equal(result["label"], batch["label"])


@pytest.mark.parametrize("transform", [RandLesiond, RandFluidd])
def test_nothing_is_drawn_where_there_is_no_organ(transform):
    batch = abdomen(1.0)
    batch["label"].zero_()
    assert torch.equal(transform(prob=1)(batch)["image"], batch["image"])


@pytest.mark.parametrize("transform", [RandFatd, RandCystd, RandLesiond, RandFluidd])
def test_unknown_labels_stay_unknown_and_other_keys_pass_through(transform):
    batch = abdomen(1.0) | {"plane": torch.full((64,), 2)}
    batch["label"][..., 46:56, :] = -1
    result = transform(prob=1)(batch)
    assert torch.equal(result["label"] == -1, batch["label"] == -1) and result["plane"] is batch["plane"]
