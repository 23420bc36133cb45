import numpy as np
import pytest
import torch
from monai.losses import FocalLoss, GeneralizedDiceLoss
from torch.nn import functional as F

from medunet_monai import GDLFocalLoss


def equations(logits, target, weight=0.1, alpha=0.75, gamma=2, power=2):
    """Equations 1 to 3, a class at a time."""
    p = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    masks = [target[:, 0] == index for index in range(p.shape[1])]
    largest = max(1 / float(mask.sum()) ** power for mask in masks if mask.any())
    shared = total = focal = 0
    for index, mask in enumerate(masks):
        w, true = 1 / float(mask.sum()) ** power if mask.any() else largest, p[:, index][mask]
        shared, total = shared + w * true.sum(), total + w * (p[:, index].sum() + mask.sum())
        focal -= ((alpha if index else 1 - alpha) * (1 - true) ** gamma * np.log(true)).sum()
    return weight * (1 - 2 * shared / total) + (1 - weight) * focal / target.size


def example(seed, classes, present):
    random = np.random.default_rng(seed)
    shares = random.dirichlet(np.full(present, 3))
    return 3 * random.standard_normal((3, classes, 9, 11)), random.choice(present, (3, 1, 9, 11), p=shares)


@pytest.mark.parametrize(("classes", "present"), [(2, 2), (2, 1), (5, 5), (5, 3), (5, 1)])
@pytest.mark.parametrize("seed", range(3))
def test_the_defaults_are_the_papers_equations(seed, classes, present):
    logits, target = example(seed, classes, present)
    found = GDLFocalLoss()(torch.tensor(logits), torch.tensor(target))
    assert found.item() == pytest.approx(equations(logits, target), rel=1e-9)


def test_other_settings_follow_the_same_equations():
    logits, target = example(0, 4, 3)
    loss = GDLFocalLoss(lambda_gdl=0.6, alpha=0.4, gamma=0.5, w_type="simple")
    assert loss(torch.tensor(logits), torch.tensor(target)).item() == pytest.approx(
        equations(logits, target, 0.6, 0.4, 0.5, 1)
    )


def test_a_share_of_the_whole_batch_weighs_all_classes_alike_and_a_tiny_one_changes_nothing():
    logits, target = map(torch.tensor, example(0, 4, 3))
    torch.testing.assert_close(
        GDLFocalLoss(min_share=1)(logits, target), GDLFocalLoss(w_type="uniform")(logits, target)
    )
    torch.testing.assert_close(GDLFocalLoss(min_share=1e-4)(logits, target), GDLFocalLoss()(logits, target))


def test_two_classes_agree_with_monais_parts():
    logits, target = (torch.tensor(array).float() for array in example(1, 2, 2))
    dice = GeneralizedDiceLoss(to_onehot_y=True, softmax=True, batch=True, smooth_nr=0, smooth_dr=0)(logits, target)
    focal = FocalLoss(to_onehot_y=True, use_softmax=True, alpha=0.75)(logits, target)
    torch.testing.assert_close(GDLFocalLoss()(logits, target), 0.1 * dice + 0.9 * 2 * focal)


def test_it_can_be_plain_cross_entropy():
    logits, target = map(torch.tensor, example(2, 3, 3))
    found = GDLFocalLoss(lambda_gdl=0, alpha=None, gamma=0)(logits, target)
    torch.testing.assert_close(found, F.cross_entropy(logits, target[:, 0]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("present", [1, 3])
@pytest.mark.parametrize("gamma", [0.5, 2])
def test_it_stays_finite_on_empty_slices_and_extreme_logits(dtype, present, gamma):
    logits, target = example(3, 3, present)
    logits = torch.tensor(np.sign(logits) * 6e4, dtype=dtype, requires_grad=True)
    loss = GDLFocalLoss(gamma=gamma)(logits, torch.tensor(target))
    loss.backward()
    assert loss.isfinite() and logits.grad.isfinite().all()


def test_a_one_hot_target_is_refused():
    with pytest.raises(ValueError, match="class indices"):
        GDLFocalLoss()(torch.zeros(1, 3, 4, 4), torch.zeros(1, 3, 4, 4))
