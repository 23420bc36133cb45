"""What every network must do. `python -m tests.networks.test_contract` stores the outputs anew."""

import json
import zlib
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch

import medunet_monai as medunet
from medunet_monai.bundle.layout import read_overlay, shipped_overlays
from medunet_monai.devices import CPU
from medunet_monai.inference.backends.choice import make_backend
from tests.helpers import greys_plan
from tests.networks.variants import NETWORKS

STORED = Path(__file__).with_name("stored_outputs.json")
every_network = pytest.mark.parametrize("name", NETWORKS)


def noise(name, shape):
    """From -1 to 1, and the same with every version of torch."""
    return torch.from_numpy(np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, shape)).float()


IMAGES = noise("images", (1, 1, 64, 96))


@cache
def filled(name):
    """Each weight follows from its name and shape, so a change to either shows, as it would in a stored bundle."""
    network = NETWORKS[name](1, 3).eval().requires_grad_(False)
    for key, tensor in network.state_dict().items():
        if tensor.ndim > 1:
            tensor.copy_(noise(key, tensor.shape) * (3 / tensor[0].numel()) ** 0.5)
        elif tensor.ndim == 1:
            tensor.copy_(noise(key, tensor.shape) / 4 + key.endswith(("weight", "running_var")))
    return network


def sampled_output(name):
    return filled(name)(IMAGES)[0, :, ::63, ::47].flatten().tolist()


def test_every_overlays_network_is_under_this_contract():
    targets = {read_overlay(name).get("network_def", {}).get("_target_", "") for name in shipped_overlays()}
    ours = {getattr(medunet, target.split(".")[1]) for target in targets if target.startswith("medunet_monai.")}
    assert ours == {getattr(build, "func", build) for build in NETWORKS.values()}


@every_network
@pytest.mark.parametrize(("channels", "classes", "shape"), [(3, 2, (2, 37, 21)), (7, 1, (1, 1, 3))])
def test_any_channels_classes_and_size_train_every_weight(name, channels, classes, shape):
    torch.manual_seed(0)
    network = NETWORKS[name](in_channels=channels, out_channels=classes)
    logits = network(torch.rand(shape[0], channels, *shape[1:]))
    assert logits.shape == (shape[0], classes, *shape[1:])
    logits.square().mean().backward()
    assert all(tensor.grad.isfinite().all() for tensor in network.parameters() if tensor.requires_grad)


@every_network
def test_it_gives_its_stored_output_and_so_does_a_reloaded_twin(name):
    expected = json.loads(STORED.read_text())[name]
    assert sampled_output(name) == pytest.approx(expected, abs=1e-4 * np.abs(expected).max())
    twin = NETWORKS[name](1, 3).eval()
    twin.load_state_dict(filled(name).state_dict())
    torch.testing.assert_close(twin(IMAGES), filled(name)(IMAGES))


@every_network
def test_it_needs_no_padding_at_the_size_multiple_that_it_states(name):
    network = filled(name)
    images = noise("images", (1, 1, network.size_multiple, 3 * network.size_multiple))
    torch.testing.assert_close(network.logits(images), network(images))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("name", [name for name in NETWORKS if name[0].isupper()])
def test_it_runs_as_torchscript(name):
    torch.testing.assert_close(torch.jit.script(filled(name))(IMAGES), filled(name)(IMAGES), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("name", ["CE-Net", "SegNet", "MA-Unet"])
def test_networks_with_more_than_convolutions_convert_for_openvino(name):
    network = filled(name)
    plan = greys_plan(size_multiple=network.size_multiple)
    backend = make_backend(network, plan, device=CPU, engine="openvino", precision="fp32")
    assert (backend(IMAGES) - network(IMAGES)).norm() < 1e-2 * network(IMAGES).norm()


if __name__ == "__main__":
    rows = (f'  "{name}": {[float(f"{value:.6g}") for value in sampled_output(name)]}' for name in NETWORKS)
    STORED.write_text("{\n" + ",\n".join(rows) + "\n}\n")
