import pytest
import torch

import medunet_monai as medunet
from medunet_monai.inference.engines import TorchEngine, make_engine
from tests.helpers import Greys

CPU = torch.device("cpu")
pytestmark = pytest.mark.usefixtures("no_gradients")


@pytest.fixture
def no_gradients():
    with torch.no_grad():
        yield


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MEDUNET_CACHE", str(tmp_path))
    return tmp_path / "openvino"


def openvino(network, name="openvino"):
    return make_engine(network.eval(), 1, device=CPU, name=name, precision="fp32")


@pytest.mark.parametrize("kind", [medunet.MUNet, medunet.MEDUNetPlus])
def test_openvino_gives_torchs_logits_at_any_size(kind, cache):
    torch.manual_seed(0)
    network = kind(1, 3, features=(6, 6, 8, 8, 8))
    for norm in (layer for layer in network.modules() if isinstance(layer, torch.nn.BatchNorm2d)):
        for values in (norm.weight, norm.bias, norm.running_mean):
            values.uniform_(-1, 1)
    engine = openvino(network)
    for shape in ((3, 1, 48, 32), (1, 1, 16, 112)):
        windows = torch.rand(shape)
        torch.testing.assert_close(engine(windows), network(windows), atol=1e-4, rtol=1e-3)


def test_the_cache_follows_the_weights_and_survives_damage(cache):
    network, windows = Greys(), torch.rand(2, 1, 16, 16)
    openvino(network)
    network.score.bias += 1
    torch.testing.assert_close(openvino(network)(windows), network(windows))
    assert len(list(cache.glob("*.xml"))) == 2
    for file in cache.iterdir():
        file.write_bytes(file.read_bytes()[:9])
    torch.testing.assert_close(openvino(network)(windows), network(windows))


def test_a_network_that_converts_wrongly_runs_on_torch(cache):
    class BySize(Greys):
        def forward(self, x):
            return self.score(x) * (1 if x.shape[2] == 64 else -1)

    assert isinstance(openvino(BySize(), "auto"), TorchEngine)


def test_batches_shrink_when_memory_runs_out():
    class Cramped(Greys):
        def forward(self, x):
            if len(x) > 2:
                raise torch.OutOfMemoryError
            return self.score(x)

    windows = torch.rand(9, 1, 16, 16)
    torch.testing.assert_close(TorchEngine(Cramped(), CPU, "fp32")(windows), Greys()(windows))


@pytest.mark.parametrize("kind", [medunet.MUNet, medunet.MEDUNetPlus])
def test_validation_leaves_the_weights_where_a_training_runs_cuda_graph_reads_them(kind):
    network = kind(1, 2, features=(8, 8, 8, 8, 8)).to(memory_format=torch.channels_last)
    before = [tensor.data for tensor in network.state_dict().values()]
    TorchEngine(network, CPU, "auto")
    assert [tensor.data_ptr() for tensor in network.state_dict().values()] == [tensor.data_ptr() for tensor in before]
