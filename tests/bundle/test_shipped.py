"""The shipped bundles go on giving what they gave."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pydicom import examples

import medunet_monai as medunet
from medunet_monai.bundle.layout import SHIPPED, shipped_folder
from tests.helpers import REPOSITORY, dice, python

STORED = Path(__file__).with_name("stored")
EXACT = {"device": "cpu", "engine": "torch", "precision": "fp32"}


def labels_of_an_abdominal_slice(bundle, **options):
    return medunet.segment(examples.get_path("overlay"), bundle, **options)[0, ..., 0].numpy().T


def test_configs_and_cards_are_what_the_writer_gives():
    done = python(REPOSITORY / "scripts/refresh_bundles.py", "--check")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("name", SHIPPED)
def test_the_weights_are_small_and_the_card_gives_their_terms(name):
    root = shipped_folder(name)
    assert (root / "models/model.pt").stat().st_size <= 15e6
    card = (root / "docs/README.md").read_text(encoding="utf-8")
    assert all(words in card for words in ("non-commercial", "no medical device", "volume error", "very little CT"))


@pytest.mark.parametrize("name", SHIPPED)
def test_the_shipped_weights_predict_their_stored_labels(name):
    """`scripts/ship_weights.py` stores them."""
    stored = np.asarray(Image.open(STORED / f"{name}.png"))
    assert np.mean(labels_of_an_abdominal_slice(name, **EXACT) != stored) < 1e-4
    fast = labels_of_an_abdominal_slice(name)
    # The default is 8 bits where they are fast, and they move the doubtful outline around this gallbladder.
    assert dice(fast == 1, stored == 1) > 0.97 and np.mean(fast != stored) < 4e-3
