import random
import shutil
import sys

import pytest
import torch

import medunet_monai as medunet
from medunet_monai.devices import CPU
from medunet_monai.inference.backends import cache as cache_module
from medunet_monai.inference.backends import openvino_backend
from medunet_monai.inference.backends.choice import make_backend
from tests.helpers import Greys, greys_plan

WINDOWS = torch.linspace(0, 1, 512).view(2, 1, 16, 16)


def check(network):
    run = make_backend(network.eval(), greys_plan(), device=CPU, engine="openvino", precision="fp32")
    torch.testing.assert_close(run(WINDOWS), network(WINDOWS))


def test_a_network_is_converted_once_for_each_set_of_weights(cache, monkeypatch):
    network = Greys()
    check(network)
    network.score.bias += 1
    check(network)
    monkeypatch.delattr(openvino_backend, "convert")
    check(network)
    check(Greys())
    assert len(list(cache.iterdir())) == 2


@pytest.mark.parametrize("damage", ["a weight", "cut short", "emptied", "another entry"])
def test_a_damaged_entry_is_rebuilt(cache, damage):
    network, other = Greys(), Greys()
    check(network)
    (entry,) = cache.iterdir()
    other.score.bias += 1
    check(other)
    sound, weights = entry.read_bytes(), network.score.weight.numpy().tobytes()
    damaged = {
        "a weight": sound.replace(weights, weights[::-1]),
        "cut short": sound[: len(sound) // 2],
        "emptied": b"",
        "another entry": next(path for path in cache.iterdir() if path != entry).read_bytes(),
    }[damage]
    assert damaged != sound
    entry.write_bytes(damaged)
    check(network)
    assert cache_module.read_entry(entry.name)


def test_no_changed_bit_goes_unnoticed(cache):
    generator = random.Random(0)
    cache_module.write_entry("key", generator.randbytes(200))
    sound = (cache / "key").read_bytes()
    for place in range(len(sound)):
        damaged = bytearray(sound)
        damaged[place] ^= 1 << generator.randrange(8)
        (cache / "key").write_bytes(damaged)
        assert cache_module.read_entry("key") is None


def test_the_key_follows_each_of_our_files_that_shapes_a_graph(tmp_path, monkeypatch):
    folders = [shutil.copytree(folder, tmp_path / folder.name) for folder in cache_module._OUR_CODE]
    monkeypatch.setattr(cache_module, "_OUR_CODE", folders)
    network = medunet.MEDUNetPlus(features=(4,) * 5)
    keys = {cache_module.entry_key(network, greys_plan())}
    for name in ("networks/layers", "networks/medu_folding", "backends/eight_bit", "backends/conversion"):
        (tmp_path / f"{name}.py").write_text("changed")
        keys.add(cache_module.entry_key(network, greys_plan()))
    assert len(keys) == 5


def activation(x):
    return x


def test_the_key_follows_code_that_a_users_network_calls(cache, monkeypatch):
    class Activated(Greys):
        def forward(self, x):
            return activation(self.score(x))

    check(Activated())
    monkeypatch.setattr(sys.modules[__name__], "activation", torch.tanh)
    check(Activated())


def test_a_cache_that_cannot_be_written_only_costs_time(cache):
    cache.parent.write_text("not a folder")
    check(Greys())


def test_only_the_latest_entries_stay(cache):
    for number in range(40):
        cache_module.write_entry(str(number), b"content")
    assert len(list(cache.iterdir())) == 32
    assert cache_module.read_entry("39") == b"content"
