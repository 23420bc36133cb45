import pytest
import torch


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MEDUNET_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "openvino"
