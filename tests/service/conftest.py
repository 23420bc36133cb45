from contextlib import ExitStack

import pytest

pytest.importorskip("pynetdicom")

from medunet_monai import Segmenter
from medunet_monai.service.node import Node
from tests.service.peers import Archive
from tests.service.series import BRIGHT


@pytest.fixture(scope="session")
def segmenter():
    return Segmenter("mu_net", **BRIGHT)


@pytest.fixture
def archive():
    archive = Archive()
    yield archive
    archive.stop()


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def node(segmenter, archive, out, caplog):
    """Makes a node, not yet started, that sends to the archive."""
    caplog.set_level("INFO", "medunet_monai")
    defaults = {"port": 0, "quiet_seconds": 0.05, "send": archive.address, "min_free_mb": 1}
    return lambda **options: Node(segmenter, out, **defaults | options)


@pytest.fixture
def serve(node):
    """Starts a node, which serves until the test ends."""
    with ExitStack() as running:
        yield lambda **options: running.enter_context(node(**options))
