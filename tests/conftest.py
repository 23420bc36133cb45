import os
from pathlib import Path

import pytest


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


def pytest_configure():
    """Parallel workers, and the commands that they start, would otherwise fight over every core."""
    if "PYTEST_XDIST_WORKER" in os.environ:
        os.environ.setdefault("OMP_NUM_THREADS", "1")
