import os
import socket
import tempfile
from pathlib import Path

import pytest

# Before anything imports the hub's client, which reads these once. A test that needs a hub points it at its own.
_NO_HUB, _HUB_HOME = socket.socket(), tempfile.TemporaryDirectory(prefix="hub")
_NO_HUB.bind(("127.0.0.1", 0))  # ours, and never listened on
os.environ.update(HF_ENDPOINT=f"http://127.0.0.1:{_NO_HUB.getsockname()[1]}", HF_HOME=_HUB_HOME.name)
os.environ.update(NO_PROXY="127.0.0.1", ORT_DISABLE_TELEMETRY="1")
os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_XET="1", MLFLOW_DISABLE_TELEMETRY="true")
for name in ("HF_TOKEN", "HF_HUB_OFFLINE"):
    os.environ.pop(name, None)


@pytest.fixture(scope="session")
def real_data():
    """Gives a public data set's folder under MEDUNET_TEST_DATA, and skips the test where there is none."""

    def folder(name):
        root = os.environ.get("MEDUNET_TEST_DATA")
        if not root or not (Path(root) / name).is_dir():
            pytest.skip(f"MEDUNET_TEST_DATA holds no {name}")
        return Path(root) / name

    return folder


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MEDUNET_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def phantoms(tmp_path_factory):
    from tests.helpers import write_phantoms

    return write_phantoms(tmp_path_factory.mktemp("phantoms"))


# Between them these touch every part of torch that we use: tracing, export, autocast, optimisers and loading.
_WITH_THE_NEWEST_TORCH = (
    "test_losses.py",
    "test_shipped.py",
    "test_migration.py",
    "test_muon.py",
    "test_deploy_and_label.py",
    "test_encoders.py",
    "test_onnx.py",
)


def pytest_itemcollected(item):
    if item.path.name in _WITH_THE_NEWEST_TORCH:
        item.add_marker("newest_torch")


def pytest_configure():
    """Parallel workers, and the commands that they start, would otherwise fight over every core."""
    if "PYTEST_XDIST_WORKER" in os.environ:
        os.environ.setdefault("OMP_NUM_THREADS", "1")
