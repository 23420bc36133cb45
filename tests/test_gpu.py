import copy
from itertools import islice

import numpy as np
import pytest
import torch

import medunet_monai as medunet
from medunet_monai.configs.opening import open_config
from medunet_monai.datasets.phantom import phantom
from medunet_monai.inference.backends.torch_backend import TorchBackend
from tests.helpers import dice, greys_plan, tensor

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
CUDA = torch.device("cuda")


@pytest.fixture
def little_memory():
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + 400 * 2**20
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.get_device_properties(0).total_memory)
    yield
    torch.cuda.set_per_process_memory_fraction(1.0)


@pytest.mark.parametrize("bundle", ["mu_net", "medu_net"])
def test_a_gpu_learns_the_phantom_and_agrees_with_a_cpu_in_fp32(bundle, tmp_path):
    trained = medunet.train(None, tmp_path / "run", bundle, epochs=30, batch_size=12)
    case = phantom(99)
    image = tensor(case.scan.voxels[0], case.scan.affine)
    fast = medunet.segment(image, trained, device="cuda")[0].numpy()
    exact = medunet.segment(image, trained, device="cpu", engine="torch", precision="fp32")[0].numpy()
    for organ in range(1, 5):
        assert dice(fast == organ, case.labels == organ) > 0.9
        assert dice(fast == organ, exact == organ) > 0.995


def test_cuda_graphs_give_the_gradients_and_statistics_of_plain_steps():
    torch.manual_seed(0)
    networks = [medunet.MUNet(1, 3, features=(8, 8, 16, 16, 32)).to(CUDA)]
    networks.append(copy.deepcopy(networks[0]))
    batches = torch.rand(3, 4, 1, 64, 48, device=CUDA)
    for network, graphs in zip(networks, (True, False), strict=True):
        inferer = medunet.TrainingInferer(device=CUDA, precision="fp32", cuda_graphs=graphs)
        for batch in batches:
            network.zero_grad()
            inferer(batch, network).square().mean().backward()
    graphed, plain = (torch.cat([p.grad.flatten() for p in network.parameters()]) for network in networks)
    assert (graphed - plain).norm() < 0.05 * plain.norm()
    for a, b in zip(networks[0].buffers(), networks[1].buffers(), strict=True):
        torch.testing.assert_close(a, b, atol=1e-2, rtol=1e-2)


@pytest.mark.parametrize("foreign", [False, True])
def test_cuda_graphs_give_the_batches_of_plain_augmentation(foreign, tmp_path):
    options = {"output_dir": tmp_path / "run", "batch_size": 8, "fat_prob": 0.5, "cyst_prob": 0.5}
    if foreign:
        options["train::preprocessing::transforms::9"] = {
            "_target_": "RandShiftIntensityd",
            "keys": "image",
            "offsets": 1,
            "prob": 1,
        }
    batches, runs = open_config("mu_net", "train", options=options).get_parsed_content("train::dataset"), []
    assert batches.cuda_graphs != foreign
    for graphs in (batches.cuda_graphs, False):
        batches.cuda_graphs, batches.step = graphs, 0
        runs.append(list(islice(batches, 3)))
    for fast, plain in zip(*runs, strict=True):
        assert (fast["label"] == plain["label"]).float().mean() > 0.999
        assert (fast["image"] - plain["image"]).abs().mean() < 1e-3
    assert (runs[0][0]["image"] - runs[0][1]["image"]).abs().mean() > 0.01


def test_muon_steps_alike_with_and_without_a_cuda_graph():
    start, gradients, ends = torch.randn(16, 8, 3, 3, device=CUDA), torch.randn(3, 16, 8, 3, 3, device=CUDA), []
    for graphs in (True, False):
        ends.append(torch.nn.Parameter(start.clone()))
        optimizer = medunet.Muon(ends[-1:], cuda_graphs=graphs)
        for gradient in gradients:
            ends[-1].grad = gradient.clone()
            optimizer.step()
    assert (ends[0] - ends[1]).norm() < 0.05 * (ends[1] - start).norm()


def test_inference_goes_on_with_smaller_batches_when_memory_runs_out(little_memory):
    engine = TorchBackend(medunet.MUNet(1, 2).eval(), CUDA, "fp32")
    windows, before = torch.rand(32, 1, 256, 256, device=CUDA), engine.batch_pixels
    with torch.no_grad():
        torch.testing.assert_close(engine(windows)[-1:], engine(windows[-1:]), atol=1e-2, rtol=1e-2)
    assert engine.batch_pixels < before


def test_training_chooses_a_batch_that_fits(little_memory):
    network = medunet.MUNet(1, 3).to(CUDA)
    size = medunet.choose_batch_size(requested=256, network=network, plan=greys_plan(window=(96, 96)), device=CUDA)
    assert 1 <= size < 256
    assert np.all([buffer.item() == 0 for name, buffer in network.named_buffers() if "tracked" in name])
