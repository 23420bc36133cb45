import os

import pytest

from tests.prediction.sites import Site


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)  # most of a small job's time
    return Site(tmp_path)
