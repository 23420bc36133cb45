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
