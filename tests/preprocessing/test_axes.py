import numpy as np
import pytest
from scipy import ndimage

from medunet_monai.preprocessing.axes import bounding_box


@pytest.mark.parametrize("seed", range(40))
def test_the_bounding_box_holds_every_voxel_however_sparse(seed):
    random = np.random.default_rng(seed)
    volume = -1.0 * (random.random(random.integers(1, 30, 3)) < 10.0 ** random.uniform(-4, 0))
    volume = np.pad(volume, random.integers(0, 12, (3, 2))).transpose(random.permutation(3))[::-1]
    assert [bounding_box(volume)] == (ndimage.find_objects((volume != 0).view(np.uint8)) or [None])
