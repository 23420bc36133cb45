from functools import partial

import pytest
import torch
from torch import nn

import medunet_monai as medunet

NARROW = (6, 8, 8, 12, 12)
NETWORKS = {
    "MU-Net": partial(medunet.MUNet, features=NARROW),
    "MEDU-Net+": partial(medunet.MEDUNetPlus, features=NARROW),
    **{
        f"inner {kind}": partial(medunet.MEDUNetPlus, features=NARROW, inner_nodes=kind)
        for kind in ("concat", "pointwise", "block")
    },
    **{
        f"no {part}": partial(medunet.MEDUNetPlus, features=NARROW, **{part: False})
        for part in ("inception_encoder", "layer_skips", "multiscale_decoder")
    },
    "MultiResUNet": partial(medunet.MultiResUNet, features=NARROW),
    "UNet++": partial(medunet.UNetPlusPlus, features=NARROW),
    "V-Net": medunet.VNet,
}


def count(network):
    return sum(tensor.numel() for tensor in network.parameters())


def keras_count(network):
    return count(network) + sum(
        2 * layer.num_features for layer in network.modules() if isinstance(layer, nn.BatchNorm2d)
    )


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize(("channels", "classes", "size"), [(1, 5, (32, 48)), (3, 2, (37, 21)), (7, 1, (1, 3))])
def test_any_channels_classes_and_size_train_and_reload(name, channels, classes, size):
    torch.manual_seed(0)
    network, twin = (NETWORKS[name](in_channels=channels, out_channels=classes) for _ in range(2))
    images = torch.rand(2, channels, *size)
    logits = network(images)
    assert logits.shape == (2, classes, *size)
    logits.square().mean().backward()
    assert all(tensor.grad.isfinite().all() for tensor in network.parameters() if tensor.requires_grad)
    twin.load_state_dict(network.state_dict())
    torch.testing.assert_close(twin.eval()(images), network.eval()(images))


def test_mu_net_is_within_3_percent_of_the_papers_size():
    assert count(medunet.MUNet(1, 1)) == 3_391_785
    assert keras_count(medunet.MUNet(1, 1)) == pytest.approx(3_445_126, rel=0.03)
    assert count(medunet.MUNet(3, 1)) - count(medunet.MUNet(1, 1)) == 154


def test_multires_unet_has_its_authors_size_and_medu_net_is_smaller():
    assert keras_count(medunet.MultiResUNet(3, 1)) == 7_262_750
    assert keras_count(medunet.MEDUNetPlus(3, 1)) < 7_262_750


@pytest.mark.parametrize("size", [(32, 32), (50, 71)])
def test_the_folded_decoder_equals_the_plain_one_in_logits_and_gradients(size):
    torch.manual_seed(0)
    network, images, results = medunet.MUNet(2, 4, features=NARROW), torch.rand(2, 2, *size), []
    for network.folded in (True, False):
        logits = network(images)
        results.append((logits, torch.autograd.grad(logits.square().mean(), list(network.parameters()))))
    torch.testing.assert_close(*results, atol=2e-5, rtol=1e-3)
