import pytest
import torch
from torch import nn

import medunet_monai as medunet


@pytest.fixture(autouse=True)
def no_memory():
    with torch.device("meta"):
        yield


def count(network):
    return sum(tensor.numel() for tensor in network.parameters())


def keras_count(network):
    return count(network) + sum(
        2 * layer.num_features for layer in network.modules() if isinstance(layer, nn.BatchNorm2d)
    )


def test_mu_net_is_within_3_percent_of_the_papers_size():
    assert count(medunet.MUNet(1, 1)) == 3_391_785
    assert keras_count(medunet.MUNet(1, 1)) == pytest.approx(3_445_126, rel=0.03)
    assert count(medunet.MUNet(3, 1)) - count(medunet.MUNet(1, 1)) == 154


def test_multires_unet_has_its_authors_size_and_medu_net_is_smaller():
    assert keras_count(medunet.MultiResUNet(3, 1)) == 7_262_750
    assert keras_count(medunet.MEDUNetPlus(3, 1)) < 7_262_750


def test_ce_net_and_segnet_have_their_published_sizes():
    assert count(medunet.CENet(3, 1)) == pytest.approx(29.0e6, rel=0.01)
    assert count(medunet.SegNet(3, 11)) == pytest.approx(29.4e6, rel=0.01)


def test_medu_net_lies_between_its_comparators_as_its_paper_says():
    smaller, larger = (medunet.MAUnet, medunet.MECAUNet), (medunet.MDUNet, medunet.DIUNet)
    assert max(count(kind(3, 1)) for kind in smaller) < count(medunet.MEDUNetPlus(3, 1))
    assert min(count(kind(3, 1)) for kind in larger) > count(medunet.MEDUNetPlus(3, 1))
