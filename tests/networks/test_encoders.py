"""The tests that need timm run where the `pretrained` extra is installed, as in CI's newest environment."""

import sys

import pytest
import torch

import medunet_monai as medunet
from medunet_monai.errors import MissingExtraError, OptionError
from medunet_monai.networks.encoders import load_pretrained


@pytest.fixture
def timm():
    return pytest.importorskip("timm")


@pytest.fixture
def hub_cache(timm, tmp_path, monkeypatch):
    """An empty cache, and a client that may not go beyond it."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize("kind", [medunet.CENet, medunet.EncoderUNet])
def test_a_resnet_needs_timm_only_to_fetch_the_weights_that_were_named(kind, monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    with torch.device("meta"):
        load_pretrained(kind())
        network = kind(pretrained="a1_in1k")
    with pytest.raises(MissingExtraError, match=r"\[pretrained\]"):
        load_pretrained(network)


@pytest.mark.parametrize(
    "options",
    [
        {"encoder": "hf-hub:someone/net"},
        {"encoder": "local-dir:net"},
        {"encoder": "resnet18.a1_in1k"},
        {"pretrained": True},
    ],
)
def test_only_plain_names_reach_timm(options):
    with pytest.raises(OptionError, match=f"{next(iter(options))} must be"):
        medunet.EncoderUNet(**options)


@pytest.mark.parametrize("name", ["resnet18", "resnet34"])
def test_named_weights_give_timms_own_maps(name, timm, hub_cache):
    from safetensors.torch import save_file

    source, repository = timm.create_model(name).eval(), hub_cache / f"models--timm--{name}.a1_in1k"
    for tensor in source.parameters():
        if tensor.ndim == 1:
            torch.nn.init.uniform_(tensor, 0.1, 0.5)
    (repository / "snapshots" / ("0" * 40)).mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("0" * 40)
    save_file(source.state_dict(), repository / "snapshots" / ("0" * 40) / "model.safetensors")
    colour, grey = (medunet.EncoderUNet(channels, encoder=name, pretrained="a1_in1k").eval() for channels in (3, 1))
    image = torch.rand(1, 1, 32, 64)
    expected = source.forward_intermediates(image.expand(-1, 3, -1, -1), intermediates_only=True)
    for network, channels in ((colour, 3), (grey, 1)):
        load_pretrained(network)
        torch.testing.assert_close(network.encoder(image.expand(-1, channels, -1, -1)), expected, atol=1e-4, rtol=1e-3)


@pytest.mark.usefixtures("hub_cache")
@pytest.mark.parametrize("kind", [medunet.CENet, medunet.EncoderUNet])
def test_another_of_timms_encoders_builds_without_a_connection(kind):
    network = kind(2, 3, encoder="mobilenetv3_small_050", pretrained="lamb_in1k")
    assert network(torch.rand(2, 2, 40, 40)).shape == (2, 3, 40, 40)
    with pytest.raises(OptionError, match=r"cannot fetch mobilenetv3_small_050\.lamb_in1k"):
        load_pretrained(network)


@pytest.mark.usefixtures("hub_cache")
@pytest.mark.parametrize(("name", "message"), [("no_such_net", "cannot build"), ("convnext_atto", "from 1/2 to 1/32")])
def test_an_encoder_that_does_not_suit_is_named(name, message):
    with pytest.raises(OptionError, match=message):
        medunet.EncoderUNet(encoder=name)
