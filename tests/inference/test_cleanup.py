import numpy as np
import pytest
import torch
from monai.data import MetaTensor
from scipy import ndimage

from medunet_monai.inference.cleanup import CleanUpd, clean_up
from medunet_monai.inference.pieces import Pieces
from medunet_monai.plan import Plan
from tests.helpers import greys_plan


def cleaned(labels, scanned=None, **fields):
    return clean_up(labels, greys_plan(**fields), scanned or tuple(slice(0, size) for size in labels.shape))[0]


def test_strays_go_from_single_piece_classes_only():
    labels = np.zeros((20, 20, 10), np.uint8)
    labels[2:8, 2:8, 2:6], labels[15, 15, 5], labels[12:16, 2:6, 2:6], labels[2, 15, 5] = 1, 1, 2, 2
    assert np.argwhere(cleaned(labels, single_piece=(1,)) != labels).tolist() == [[15, 15, 5]]


def test_a_slightly_larger_false_piece_does_not_delete_the_organ():
    labels = np.zeros((20, 20, 10), np.uint8)
    labels[2:7, 2:7, 2:6], labels[11:17, 11:17, 2:6] = 1, 1
    np.testing.assert_array_equal(cleaned(labels, single_piece=(1,)), labels)


@pytest.mark.parametrize("padding", [0, 5])
def test_an_organ_that_the_scans_edge_cuts_in_two_keeps_both_parts(padding):
    labels = np.zeros((20, 20, 10 + padding), np.uint8)
    labels[2:9, 2:9, 6:10], labels[13:16, 13:16, 8:10] = 1, 1
    expected = labels.copy()
    labels[13:16, 2:5, 0:2] = 1  # at the other end, so no part of it
    np.testing.assert_array_equal(cleaned(labels, np.s_[0:20, 0:20, 0:10], single_piece=(1,)), expected)


def test_filling_holes_spares_another_class_inside():
    labels = np.zeros((12, 12, 12), np.uint8)
    labels[1:11, 1:11, 1:11], labels[3, 3, 3], labels[7, 7, 7] = 1, 0, 2
    result = cleaned(labels, fill_holes=(1, 2))
    assert (result[3, 3, 3], result[7, 7, 7]) == (1, 2)


@pytest.mark.parametrize("seed", range(20))
def test_it_never_adds_or_deletes_an_organ_and_ignores_storage_order(seed):
    random = np.random.default_rng(seed)
    labels = (random.integers(1, 2 + seed % 2, (9, 8, 7)) * (random.random((9, 8, 7)) < 0.1)).astype(np.uint8)
    fields = {"single_piece": (1, 2), "fill_holes": (1, 2)}
    result = cleaned(labels, **fields)
    assert set(result.ravel()) == set(labels.ravel())
    np.testing.assert_array_equal(cleaned(labels.T[::-1], **fields), result.T[::-1])


@pytest.mark.parametrize("seed", range(10))
def test_pieces_are_those_that_scipy_finds_class_by_class(seed):
    random = np.random.default_rng(seed)
    labels = (random.integers(1, 4, (9, 8, 7)) * (random.random((9, 8, 7)) < 0.03 + seed / 10)).astype(np.uint8)
    found, expected = Pieces(labels), []
    for index in (1, 2, 3):
        numbered, _ = ndimage.label(labels == index, np.ones((3, 3, 3)))
        for number, box in enumerate(ndimage.find_objects(numbered), start=1):
            expected.append([index, (numbered == number).sum(), *(p.start for p in box), *(p.stop for p in box)])
    rows = np.column_stack([found.classes, found.sizes, found.starts, found.stops])
    assert sorted(rows.tolist()) == sorted(expected)
    expected = labels * (labels != 2)
    found.erase(found.classes == 2, labels)
    np.testing.assert_array_equal(labels, expected)


ORGANS = Plan(
    class_names=("background", "liver", "right kidney", "left kidney", "spleen"),
    spacing=(2.0, 2.0),
    organ_group=True,
    single_piece=(1, 2, 3, 4),
    volumes_ml=(None, (1000.0, 3400.0), (90.0, 290.0), (90.0, 290.0), (120.0, 900.0)),
)


def trunk(*organs):
    """Voxels of 1 cm, and so of 1 mL, from the knees up."""
    labels = np.zeros((40, 30, 100), np.uint8)
    boxes = {1: np.s_[22:34, 8:20, 70:81], 2: np.s_[24:29, 6:11, 62:69], 3: np.s_[11:16, 6:11, 63:70]}
    for organ in organs:
        labels[boxes.get(organ, np.s_[5:10, 6:13, 71:78])] = organ
    return labels


def cleaned_organs(labels, soft_dice=0.95, mm=(10, 10, 10)):
    given = MetaTensor(torch.from_numpy(labels.copy())[None], affine=torch.diag(torch.tensor([*mm, 1.0])))
    result = CleanUpd("pred", ORGANS)({"pred": given, "confidence": {"soft_dice": np.full((1, 5), soft_dice)}})["pred"]
    assert np.array_equal(given[0].numpy(), labels) and torch.equal(result.affine, given.affine)
    return result[0].numpy()


@pytest.mark.parametrize("organs", [(1, 2, 3, 4), (2, 3), (1, 4), (1,), (3,)])
def test_real_organs_stay_with_or_without_their_neighbours(organs):
    np.testing.assert_array_equal(cleaned_organs(trunk(*organs)), trunk(*organs))


def test_a_liver_in_each_thigh_goes_although_it_is_larger_than_the_real_one():
    labels = trunk(1, 2, 3, 4)
    labels[4:16, 8:20, 0:35] = labels[24:36, 8:20, 0:35] = 1
    np.testing.assert_array_equal(cleaned_organs(labels), trunk(1, 2, 3, 4))


def test_it_reports_the_share_of_each_class_that_it_keeps():
    labels = np.zeros((20, 20, 10), np.uint8)
    labels[2:5, 2:5, 5], labels[15, 15, 5] = 1, 1
    kept = clean_up(labels, greys_plan(single_piece=(1,)), np.s_[0:20, 0:20, 0:10])[1]
    np.testing.assert_array_equal(kept, [np.nan, 0.9, np.nan])


def test_a_far_piece_does_not_stand_in_for_a_missing_organ():
    labels = trunk(1, 2, 4)
    labels[15:21, 10:16, 30:35] = 3
    np.testing.assert_array_equal(cleaned_organs(labels), trunk(1, 2, 4))


def test_specks_and_unsure_patches_leave_an_empty_map():
    speck, patch = trunk(), trunk()
    speck[10:13, 10:13, 50:53], patch[10:17, 10:17, 50:55] = 1, 1
    assert not cleaned_organs(speck).any() and not cleaned_organs(patch, soft_dice=0.6).any()


def test_doubt_empties_a_map_with_one_organ_but_not_a_whole_abdomen():
    assert not cleaned_organs(trunk(1), soft_dice=0.85).any()
    np.testing.assert_array_equal(cleaned_organs(trunk(1, 2, 3, 4), soft_dice=0.6), trunk(1, 2, 3, 4))


def test_the_tip_of_a_lone_organ_stays_at_the_scans_edge():
    dome = trunk()
    dome[24:29, 10:15, :2] = 1
    np.testing.assert_array_equal(cleaned_organs(dome), dome)
    assert not cleaned_organs(np.roll(dome, 20, axis=2)).any()


def test_one_thin_slice_keeps_its_organs():
    one = trunk(2, 3)[:, :, 65:66]
    np.testing.assert_array_equal(cleaned_organs(one, mm=(10, 10, 0.5)), one)
