import json
import shutil

import pytest
import torch
from monai.networks.nets import DynUNet

from medunet_monai.bundle.layout import WEIGHTS
from medunet_monai.bundle.load import load_network, load_plan, read_weights
from medunet_monai.bundle.provenance import plan_sha256, provenance
from medunet_monai.configs.opening import open_config
from medunet_monai.errors import BundleError
from tests.helpers import REPOSITORY, greys_plan

STORED = REPOSITORY / "tests/bundle/stored/format_1"


def test_a_flipped_bit_anywhere_is_refused_or_harmless(tmp_path):
    root = shutil.copytree(STORED, tmp_path / "bundle")
    torch.save(whole := {"a": torch.rand(600), "b": torch.rand(9)}, root / WEIGHTS)
    content, refused = (root / WEIGHTS).read_bytes(), 0
    for place in range(0, len(content), 7):
        (root / WEIGHTS).write_bytes(content[:place] + bytes([content[place] ^ 1 << place % 8]) + content[place + 1 :])
        try:
            torch.testing.assert_close(read_weights(root), whole, rtol=0, atol=0)
        except BundleError as error:
            refused += "is damaged" in str(error)
    assert refused > 4 * 600 // 7


def test_the_probe_has_a_size_that_the_network_takes(tmp_path):
    layers = {"kernel_size": [3] * 6, "strides": [1, *[2] * 5], "upsample_kernel_size": [2] * 5, "filters": [2] * 6}
    network = DynUNet(2, 1, 3, **layers, deep_supervision=True)
    (tmp_path / "models").mkdir()
    torch.save(network.state_dict(), tmp_path / WEIGHTS)
    for plan in (greys_plan(size_multiple=32), greys_plan(fixed_window=True, window=(64, 96))):
        assert not load_network(network=network, bundle_root=tmp_path, plan=plan).training
    with pytest.raises(BundleError, match="size_multiple"):
        load_network(network=network, bundle_root=tmp_path, plan=greys_plan())


def test_the_first_release_s_records_are_recognised():
    """The digests are those that it wrote for this bundle."""
    made = provenance(bundle_root=STORED, config=open_config(STORED, "inference").get())
    defaults = {"engine": "auto", "precision": "auto", "tta": False, "plan_overrides": {}, "ensemble": 0}
    assert made["settings"] == defaults | {"pipeline": "7f62d89b589b8fd6"}
    assert made["weights_sha256"].startswith("3c1fa06af5a76893")
    assert plan_sha256(load_plan(STORED)).startswith("1be05448b5c15fa9")
    assert plan_sha256(load_plan(STORED, {"size_multiple": 32})) != plan_sha256(load_plan(STORED))


def test_the_identity_follows_references():
    config = json.loads((STORED / "configs/inference.json").read_text())

    def settings(**changes):
        return provenance(bundle_root=STORED, config=config | changes)["settings"]

    named = {"postprocessing": "@steps::0", "inferer": config["inferer"] | {"every_slice": "@every_slice"}}
    assert settings(**named, steps=[config["postprocessing"]], every_slice=False) == settings()
    assert settings(**named, steps=[config["postprocessing"]], every_slice=True) != settings()
    assert settings(**named, steps=[None], every_slice=False) != settings()
