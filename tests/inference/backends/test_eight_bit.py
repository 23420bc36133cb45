import json

import pytest
import torch
from torch import nn

import medunet_monai as medunet
from medunet_monai.bundle.calibration import CALIBRATION, attach_calibration, calibration_of
from medunet_monai.devices import CPU, has_fast_int8
from medunet_monai.errors import BundleError, OptionError
from medunet_monai.inference.backends.calibrating import calibrate_bundle
from medunet_monai.inference.backends.choice import make_backend
from medunet_monai.io.weights import half_precision
from tests.helpers import Greys, greys_plan, python

pytestmark = pytest.mark.skipif(not has_fast_int8(), reason="8-bit inference is for x86 with AVX2")
WINDOWS = torch.rand(4, 1, 32, 32, generator=torch.Generator().manual_seed(0))


def small_network():
    """Its convolutions read values with and without a sign."""
    torch.manual_seed(0)
    layers = [nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 8, 3, 2, 1), nn.Conv2d(8, 8, 3, padding=1)]
    return nn.Sequential(*layers, nn.ConvTranspose2d(8, 3, 2, 2))


def loaded(network, root, dice=None):
    """As it comes back from a bundle."""
    calibrate_bundle(root, network=network, windows=WINDOWS, score=dice and (lambda _, precision: dice[precision]))
    network.load_state_dict(half_precision(network.state_dict()))
    attach_calibration(network.eval(), root)
    return network


def backend(network, precision):
    return make_backend(network, greys_plan(), device=CPU, engine="auto", precision=precision)


def error(network, precision, windows=WINDOWS):
    expected = network(windows)
    return float((backend(network, precision)(windows) - expected).norm() / expected.norm())


@pytest.fixture
def without_bf16(monkeypatch):
    monkeypatch.setattr("medunet_monai.inference.backends.openvino_backend.has_native_bf16", lambda device: False)


@pytest.mark.parametrize("kind", [medunet.MUNet, medunet.MEDUNetPlus])
def test_the_convolutions_run_as_integers_and_stay_close(kind, tmp_path):
    torch.manual_seed(0)
    network = loaded(kind(1, 3, features=(32, 32, 32, 32, 32) if kind is medunet.MUNet else (8,) * 5), tmp_path)
    assert 1e-5 < error(network, "int8") < 0.03
    layers = [node.get_rt_info() for node in backend(network, "int8")._compiled.get_runtime_model().get_ops()]
    kinds = [
        layer["runtimePrecision"].astype(str) for layer in layers if "onvolution" in layer["layerType"].astype(str)
    ]
    assert sum(kind in ("u8", "i8") for kind in kinds) > 0.85 * len(kinds)


@pytest.mark.usefixtures("without_bf16")
@pytest.mark.parametrize(
    ("dice", "by_default"),
    [
        ({"fp32": 0.9, "int8": 0.899}, True),
        ({"fp32": 0.9, "int8": 0.897}, False),
        ({"fp32": float("nan"), "int8": float("nan")}, False),
        (None, False),
    ],
)
def test_it_is_the_default_only_where_validation_showed_no_loss(dice, by_default, tmp_path):
    network = loaded(small_network(), tmp_path, dice)
    assert (error(network, "auto") > 1e-5) == by_default
    assert error(network, "fp32") < 1e-5 < error(network, "int8") < 0.03


@pytest.mark.usefixtures("without_bf16")
def test_a_calibration_serves_its_own_weights_only(tmp_path):
    network = loaded(small_network(), tmp_path, {"fp32": 0.9, "int8": 0.9})
    assert calibration_of(network.to(memory_format=torch.channels_last))
    network[0].weight *= 4
    assert error(network, "auto") < 1e-5
    with pytest.raises(OptionError, match="for its weights"):
        backend(network, "int8")


def test_windows_far_from_the_calibrated_values_are_not_clipped(tmp_path):
    network = loaded(small_network(), tmp_path, {"fp32": 0.9, "int8": 0.9})
    windows = torch.cat([WINDOWS[:1], 5 * WINDOWS[1:2]])
    assert error(network, "int8", windows[1:]) > 0.05
    found = backend(network, "auto")(windows)
    torch.testing.assert_close(found[:1], backend(network, "int8")(windows[:1]))
    torch.testing.assert_close(found[1:], network(windows[1:]))


def test_calibrating_scores_the_stored_weights_and_leaves_the_network_alone(tmp_path):
    network, seen = small_network(), {}
    before = {name: tensor.clone() for name, tensor in network.state_dict().items()}

    def score(stored, precision):
        seen[precision] = error(stored, precision)
        assert torch.equal(stored[0].weight, before["0.weight"].half().float())
        return 1 - seen[precision]

    calibration = calibrate_bundle(tmp_path, network=network, windows=WINDOWS, score=score)
    assert (calibration.dice_fp32, calibration.dice_int8) == (1 - seen["fp32"], 1 - seen["int8"])
    assert network.training
    assert calibration_of(network) is None
    torch.testing.assert_close(network.state_dict(), before, atol=0, rtol=0)


def test_the_file_holds_two_numbers_a_channel_and_damage_is_named(tmp_path):
    network = loaded(small_network(), tmp_path)
    stored = json.loads((tmp_path / CALIBRATION).read_text())
    sizes = {name: [len(values) for values in ranges.values()] for name, ranges in stored["convolutions"].items()}
    assert sizes == {f"{layer}.weight": [8, 8] for layer in (2, 3, 4)}
    (tmp_path / CALIBRATION).write_text(json.dumps(stored)[:-9])
    with pytest.raises(BundleError, match=r"calibration\.json is damaged"):
        attach_calibration(network, tmp_path)
    assert calibrate_bundle(tmp_path, network=Greys(), windows=WINDOWS, score=None) is None
    assert not (tmp_path / CALIBRATION).exists()


_LARGEST_SUMS = """
import pathlib, sys, torch
from medunet_monai.bundle.calibration import attach_calibration
from medunet_monai.inference.backends.calibrating import calibrate_bundle
from medunet_monai.inference.backends.choice import make_backend
from medunet_monai.plan import Plan
network, windows = torch.nn.Conv2d(8, 8, 3, bias=False).requires_grad_(False), torch.ones(1, 8, 32, 32)
network.weight.fill_(1)
calibrate_bundle(pathlib.Path(sys.argv[1]), network=network, windows=windows, score=None)
attach_calibration(network, sys.argv[1])
plan = Plan(class_names=("a", "b"), channels=8)
logits = make_backend(network, plan, device=torch.device("cpu"), engine="auto", precision="int8")(windows)
print(round(float(logits.mean()), 2))
"""


def test_the_largest_sums_do_not_saturate_at_avx2(tmp_path, monkeypatch):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    assert python("-c", _LARGEST_SUMS, tmp_path).stdout.strip() == "72.0"
