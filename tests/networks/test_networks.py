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


@pytest.mark.parametrize("name", ["MU-Net", "MEDU-Net+", "no layer_skips", "no inception_encoder"])
@pytest.mark.parametrize("size", [(32, 32), (50, 71)])
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_the_folded_decoder_equals_the_plain_one_in_logits_gradients_and_statistics(name, size, memory_format):
    images, results = torch.rand(2, 2, *size).double().to(memory_format=memory_format), []
    for folded in (True, False):
        torch.manual_seed(0)
        network = NETWORKS[name](2, 4, folded=folded).double().to(memory_format=memory_format)
        assert network.folded == folded
        for vector in (tensor for tensor in network.parameters() if tensor.ndim == 1):
            nn.init.uniform_(vector, 0.2, 1)
        logits = network(images)
        gradients = torch.autograd.grad(logits.square().mean(), list(network.parameters()))
        results.append((logits, gradients, network.state_dict(), network.eval()(images)))
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-4)
