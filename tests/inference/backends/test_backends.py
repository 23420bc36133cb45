import multiprocessing
import sys

import pytest
import torch
from torch import nn

import medunet_monai as medunet
from medunet_monai.devices import CPU
from medunet_monai.errors import BundleError, OptionError
from medunet_monai.inference.backends.choice import make_backend
from medunet_monai.inference.backends.torch_backend import TorchBackend
from tests.helpers import Greys, greys_plan, python


def backend(network, engine="openvino", **plan):
    return make_backend(network.eval(), greys_plan(**plan), device=CPU, engine=engine, precision="fp32")


@pytest.mark.parametrize("kind", [medunet.MUNet, medunet.MEDUNetPlus])
def test_openvino_gives_torchs_logits_at_any_size(kind):
    torch.manual_seed(0)
    network = kind(1, 3, features=(6, 6, 8, 8, 8))
    for norm in (layer for layer in network.modules() if isinstance(layer, nn.BatchNorm2d)):
        for values in (norm.weight, norm.bias, norm.running_mean):
            values.uniform_(-1, 1)
    run = backend(network)
    for shape in ((3, 1, 48, 32), (1, 1, 16, 112)):
        windows = torch.rand(shape)
        torch.testing.assert_close(run(windows), network(windows), atol=1e-4, rtol=1e-3)


class Supervised(Greys):
    def forward(self, x):
        return [self.score(x), self.score(x[:, :, ::2, ::2])]


class Deep(Greys):
    def forward(self, x):
        return self.score(x) + nn.functional.interpolate(nn.functional.max_pool2d(x, 128), scale_factor=128.0)


class Positioned(Greys):
    def forward(self, x):
        return self.score(x) + torch.linspace(0, 1, 32 * 48).view(32, 48)


@pytest.mark.parametrize("engine", ["openvino", "torch"])
@pytest.mark.parametrize(
    ("kind", "plan"),
    [
        (Supervised, {"window": (32, 32)}),
        (Deep, {"window": (128, 128), "size_multiple": 128}),
        (Positioned, {"window": (32, 48), "fixed_window": True}),
    ],
)
def test_networks_with_several_outputs_or_needs_of_size(kind, plan, engine):
    windows = torch.rand(2, 1, *plan["window"])
    expected = kind()(windows)[0] if kind is Supervised else kind()(windows)
    torch.testing.assert_close(backend(kind(), engine, **plan)(windows), expected)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_as_monai_deploy_hands_it_over():
    network, windows = medunet.MUNet(1, 3, features=(6,) * 5).eval(), torch.rand(2, 1, 16, 48)
    torch.testing.assert_close(backend(torch.jit.script(network))(windows), network(windows), atol=1e-4, rtol=1e-3)


def test_a_network_that_converts_wrongly_runs_on_torch_unless_openvino_is_asked_for():
    class BySize(Greys):
        def forward(self, x):
            return self.score(x) * (1 if x.shape[2] == 64 else -1)

    assert isinstance(backend(BySize(), "auto"), TorchBackend)
    with pytest.raises(BundleError, match="other results in OpenVINO"):
        backend(BySize())


@pytest.mark.parametrize(
    ("engine", "precision", "message"),
    [("onnx", "auto", "engine must be"), ("auto", "fp8", "precision must be"), ("torch", "int8", "needs the openvino")],
)
def test_bad_options_are_named(engine, precision, message):
    with pytest.raises(OptionError, match=message):
        make_backend(Greys(), greys_plan(), device=CPU, engine=engine, precision=precision)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_runs_its_parents_backend_and_a_new_one():
    windows, inherited = torch.rand(2, 1, 16, 16), backend(Greys())
    expected = inherited(windows)

    def run_both():
        torch.set_num_threads(1)
        for run in (inherited, backend(Greys())):
            torch.testing.assert_close(run(windows), expected)

    child = multiprocessing.get_context("fork").Process(target=run_both)
    child.start()
    child.join(30)
    status = child.exitcode
    child.kill()
    assert status == 0


_FIRST_USE = """
import os, random, sys, warnings
for name in ("OPENVINO_TELEMETRY_OPTOUT", "CI", "TF_BUILD", "JENKINS_URL"):
    os.environ.pop(name, None)
attempts = []
def refuse(event, arguments):
    if event in ("socket.getaddrinfo", "socket.connect", "urllib.Request"):
        attempts.append(event)
        raise OSError(event)
sys.addaudithook(refuse)
import numpy, torch
from medunet_monai.inference.backends.choice import make_backend
from medunet_monai.plan import Plan
def state():
    seeds = torch.get_rng_state().tolist(), random.getstate(), numpy.random.get_state()[1].tolist()
    return dict(os.environ), list(warnings.filters), [n for n, m in sys.modules.items() if m is None], seeds
network, plan = torch.nn.Conv2d(1, 2, 1).eval(), Plan(class_names=("a", "b"))
before = state()
make_backend(network, plan, device=torch.device("cpu"), engine="openvino", precision="auto")(torch.ones(1, 1, 16, 16))
assert [part for part in zip(before, state()) if part[0] != part[1]] == []
assert not attempts and not [name for name in sys.modules if name.startswith(("openvino_telemetry", "nncf"))]
"""


def test_openvino_reports_nothing_and_leaves_the_process_as_it_was(cache, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    result = python("-c", _FIRST_USE)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
    assert not (tmp_path / "intel").exists()


def test_batches_shrink_when_memory_runs_out():
    class Cramped(Greys):
        def forward(self, x):
            if len(x) > 2:
                raise torch.OutOfMemoryError
            return self.score(x)

    windows = torch.rand(9, 1, 16, 16)
    torch.testing.assert_close(TorchBackend(Cramped(), CPU, "fp32")(windows), Greys()(windows))


@pytest.mark.parametrize("kind", [medunet.MUNet, medunet.MEDUNetPlus])
def test_validation_leaves_the_weights_where_a_training_runs_cuda_graph_reads_them(kind):
    network = kind(1, 2, features=(8, 8, 8, 8, 8)).to(memory_format=torch.channels_last)
    before = [tensor.data for tensor in network.state_dict().values()]
    TorchBackend(network, CPU, "auto")
    assert [tensor.data_ptr() for tensor in network.state_dict().values()] == [tensor.data_ptr() for tensor in before]
