import pytest
import torch
from torch.nn import functional as F

from medunet_monai.networks.mecau_net import EvenConvolution
from medunet_monai.networks.segnet import pool, unpool


def test_segnet_unpools_as_torch_does_even_among_ties():
    x = torch.randint(3, (2, 4, 8, 6), generator=torch.Generator().manual_seed(0)).float()
    (pooled, mask), (expected, places) = pool(x), F.max_pool2d(x, 2, return_indices=True)
    assert torch.equal(pooled, expected)
    assert torch.equal(unpool(pooled + 1, mask), F.max_unpool2d(pooled + 1, places, 2))


@pytest.mark.parametrize("size", [2, 4])
def test_even_kernels_do_not_shift_the_image(size):
    layer, spot = EvenConvolution(1, 8, size), torch.zeros(1, 1, 9, 9)
    torch.nn.init.ones_(layer.conv.weight)
    spot[..., 4, 4] = 1
    blur = layer(spot).sum(1)[0]
    assert blur.shape == (9, 9)
    assert torch.equal(blur, blur.flip(0))
    assert torch.equal(blur, blur.flip(1))
