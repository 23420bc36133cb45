import pytest
import torch
from torch import nn

from tests.networks.variants import NETWORKS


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
