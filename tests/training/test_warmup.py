"""The augmentation starts light in a run from random weights on a CPU."""

import pytest

from medunet_monai.configs.opening import open_config
from medunet_monai.errors import OptionError

STOCK = {"_target_": "RandGaussianNoised", "keys": "image", "prob": 0.9}


def batches_of(phantoms, folder, **options):
    parser = open_config(
        "mu_net", "train", options={"dataset_dir": phantoms, "output_dir": folder, "device": "cpu"} | options
    )
    parser["augmentation::noise"] = STOCK
    return parser.get_parsed_content("train::dataset"), parser.get_parsed_content("augmentation")


def test_our_transforms_rise_to_their_probability_and_stock_ones_keep_theirs(phantoms, tmp_path):
    batches, transforms = batches_of(phantoms, tmp_path)
    probs = []
    for epoch in (0, 10, 20, 99):
        batches.load_state_dict({"step": epoch * batches.epoch_length})
        next(iter(batches))
        probs.append(transforms["shading"].prob)
    assert probs == pytest.approx([0.12, 0.26, 0.4, 0.4])
    assert transforms["noise"].prob == 0.9


def test_fine_tuning_keeps_the_full_augmentation_that_made_the_weights_robust(phantoms, tmp_path):
    batches, transforms = batches_of(phantoms, tmp_path, finetune=True)
    next(iter(batches))
    assert transforms["shading"].prob == 0.4


def test_a_negative_warmup_is_refused(phantoms, tmp_path):
    with pytest.raises(RuntimeError) as failure:
        batches_of(phantoms, tmp_path, augmentation_warmup=-1)
    assert isinstance(failure.value.__cause__, OptionError)
