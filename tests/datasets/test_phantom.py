import numpy as np
import pytest

from medunet_monai.datasets.phantom import phantom, phantom_set


@pytest.mark.parametrize("seed", range(8))
def test_organs_are_plump_and_on_their_sides(seed):
    case = phantom(seed)
    assert np.bincount(case.labels.ravel())[1:].min() > 500
    rightward = [(case.scan.affine @ [*np.argwhere(case.labels == index).mean(axis=0), 1])[0] for index in range(1, 5)]
    assert np.sign(rightward).tolist() == [1, 1, -1, -1]


def test_a_seed_repeats_and_others_differ():
    first, second = (case.read() for case in phantom_set(2).cases)
    assert np.array_equal(first.scan.voxels, phantom(0).scan.voxels)
    assert not np.array_equal(first.labels, second.labels)
    assert "phantom" in phantom_set().title
