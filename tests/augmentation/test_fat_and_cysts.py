import pytest
import torch

from medunet_monai import RandCystd, RandFatd


def abdomen(fat, depth=1):
    """Muscle under a layer of fat, with a large organ (1) and a small one (2) of grey 0.5."""
    torch.manual_seed(0)
    image, label = torch.zeros(64, depth, 96, 96), torch.zeros(64, depth, 96, 96, dtype=torch.long)
    image[..., 4:92, 4:92], image[..., 14:82, 14:82] = fat, 0.3
    label[..., 18:48, 18:78], label[..., 54:74, 40:60] = 1, 2
    return {"image": torch.where(label > 0, 0.5, image), "label": label}


@pytest.mark.parametrize("fat", [0.15, 1.0])
@pytest.mark.parametrize("depth", [1, 3])
def test_a_removed_organ_leaves_the_grey_under_the_skin_and_no_label(fat, depth):
    batch = abdomen(fat, depth)
    result = RandFatd(prob=1, vanish=1, decoy=0)(batch)
    assert torch.equal(result["label"], batch["label"] * (batch["label"] == 1))
    assert result["image"][batch["label"] == 2].mean() == pytest.approx(fat, rel=0.1)
    assert torch.equal(result["image"][..., :52, :], batch["image"][..., :52, :])


def test_a_shrunk_organ_keeps_its_label_on_its_own_grey():
    batch = abdomen(1.0)
    result = RandFatd(prob=1, vanish=0, decoy=0)(batch)
    left = result["label"] == 2
    assert (left <= (batch["label"] == 2)).all()
    assert (left.sum((1, 2, 3)) > 50).all() and (left.sum((1, 2, 3)) < 400).all()
    assert (result["image"][left].median() - 0.5).abs() < 0.01
    assert result["image"][(batch["label"] == 2) & ~left].median() > 0.85


@pytest.mark.parametrize("case", ["never", "fat as grey as the organ", "no skin in view", "no organ", "only air"])
def test_slices_stay_as_they_are_where_fat_cannot_be_drawn(case):
    batch = abdomen(0.55 if case == "fat as grey as the organ" else 1.0)
    if case == "no skin in view":
        batch = {key: value[..., 8:88, 8:88] for key, value in batch.items()}
    batch["label"] = batch["label"] * (case not in ("no organ", "only air"))
    batch["image"] = batch["image"] * (case != "only air")
    result = RandFatd(prob=float(case != "never"), decoy=0)(batch)
    assert all(torch.equal(result[key], batch[key]) for key in batch)


@pytest.mark.parametrize("depth", [1, 3])
def test_decoys_give_organs_fats_texture_but_keep_their_grey_and_label(depth):
    batch = abdomen(1.0, depth)
    striped = batch["image"] + 0.2 * (batch["label"] > 0) * (-1) ** torch.arange(96)
    result = RandFatd(prob=0, decoy=1)(batch | {"image": striped})
    assert torch.equal(result["label"], batch["label"])
    insides = result["image"][..., 20:46, 20:76], result["image"][..., 56:72, 42:58]
    assert (torch.minimum(*(inside.flatten(1).std(1) for inside in insides)) < 0.16).all()
    assert all(inside.mean() == pytest.approx(0.5, rel=0.06) for inside in insides)
    assert result["image"][..., 4:14, 4:92].std() > 0.02 and not result["image"][..., :4, :].any()


def with_cysts(batch, prob=1):
    result = RandCystd(prob=prob)(batch)
    return result, (result["image"] - batch["image"]).abs() > 1e-6


@pytest.mark.parametrize("depth", [1, 3])
def test_labels_are_only_lost_and_only_under_a_cyst(depth):
    batch = abdomen(1.0, depth)
    result, changed = with_cysts(batch)
    lost = result["label"] != batch["label"]
    assert changed.flatten(1).any(1).all()
    assert lost.any() and (lost <= changed).all() and not result["label"][lost].any()


def test_an_enclosed_cyst_keeps_its_organs_label_and_one_on_the_edge_does_not():
    batch = abdomen(1.0)
    result, changed = with_cysts(batch)
    inside = (changed & (batch["label"] > 0)).sum((1, 2, 3)) / changed.sum((1, 2, 3))
    kept = (result["label"] == batch["label"]).flatten(1).all(1)
    assert kept[inside == 1].tolist() == [True] * int((inside == 1).sum()) != []
    on_edge = (inside > 0.3) & (inside < 0.6)
    assert on_edge.any() and not kept[on_edge].any()


def test_cysts_are_darker_or_brighter_than_their_organ():
    batch = abdomen(1.0)
    shifts = ((with_cysts(batch)[0]["image"] - batch["image"]) * (batch["label"] > 0)).flatten(1)
    assert 16 < (shifts.amax(1) > 0.08).sum() < 48
    assert 16 < (shifts.amin(1) < -0.08).sum() < 48


@pytest.mark.parametrize("case", ["never", "no organ", "only air"])
def test_slices_stay_as_they_are_where_no_cyst_can_be_drawn(case):
    batch = abdomen(1.0)
    batch = {"label": batch["label"] * (case != "no organ"), "image": batch["image"] * (case != "only air")}
    result, _ = with_cysts(batch, prob=float(case != "never"))
    assert all(torch.equal(result[key], batch[key]) for key in batch)
