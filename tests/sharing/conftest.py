import json
import shutil
import socket
import time

import pytest

import medunet_monai
from medunet_monai.datasets.phantom import phantom
from medunet_monai.io.write import write_scan
from tests.helpers import TINY
from tests.sharing.hub_server import TOKEN, Hub
from tests.sharing.samples import CASES, write_labelled_set


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MEDUNET_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def clinic(tmp_path_factory):
    folder = tmp_path_factory.mktemp("st_elsewhere") / "ward_seven"
    write_labelled_set(folder)
    credit = f"Doe et al., https://doi.org/10.1000/liver.pdf. Copied from {folder}/raw data. Thanks to {CASES[0]}."
    (folder / "dataset.json").write_text(json.dumps({"reference": credit}))
    return folder


@pytest.fixture(scope="session")
def trained(clinic, tmp_path_factory):
    """A run's folder for each network, which no test may change."""
    runs = tmp_path_factory.mktemp("runs")
    options = {"epochs": 6, "learning_rate": 0.02, "batch_size": 4, "device": "cpu", "precision": "fp32", **TINY}
    return {name: medunet_monai.train(clinic, runs / name, name, **options) for name in ("mu_net", "medu_net")}


@pytest.fixture
def bundle(trained, tmp_path):
    return shutil.copytree(trained["mu_net"], tmp_path / "bundle")


@pytest.fixture(scope="session")
def scan(tmp_path_factory):
    path = tmp_path_factory.mktemp("scans") / "scan.nii.gz"
    write_scan(phantom(1000).scan, path)
    return path


@pytest.fixture(scope="session")
def server():
    with Hub() as server:
        yield server
        server.shutdown()


@pytest.fixture
def hub(server, tmp_path, monkeypatch):
    """The loopback hub, as the only one that this process and its children know."""
    settings = {"HF_ENDPOINT": server.url, "HF_TOKEN": TOKEN, "HF_HOME": str(tmp_path / "hf"), "NO_PROXY": "127.0.0.1"}
    for name, value in (settings | {"HF_HUB_DISABLE_XET": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    constants = pytest.importorskip("huggingface_hub.constants")
    # The client fixes these when it is first imported, which MONAI has done.
    downloads = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", downloads)
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    for name in ("HF_HUB_DISABLE_XET", "HF_HUB_DISABLE_TELEMETRY"):
        monkeypatch.setattr(constants, name, True)
    monkeypatch.setattr(time, "sleep", lambda _: None)  # between the client's retries
    connect = socket.create_connection

    def only_to_the_server(address, *arguments, **options):
        if tuple(address) != server.server_address:
            pytest.fail(f"A connection to {address} was about to be opened.")
        return connect(address, *arguments, **options)

    monkeypatch.setattr(socket, "create_connection", only_to_the_server)
    server.reset()
    yield server
    server.wake.set()
