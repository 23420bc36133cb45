import numpy as np
import pytest

from medunet_monai.inference.cleanup import clean_up
from tests.helpers import greys_plan


def cleaned(labels, scanned=None, **fields):
    result = labels.copy()
    clean_up(result, greys_plan(**fields), scanned or tuple(slice(0, size) for size in labels.shape))
    return result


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
