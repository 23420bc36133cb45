import numpy as np
import pytest
import torch
from torch.nn import functional as F

from medunet_monai.inference.painting import paint_labels
from medunet_monai.preprocessing.slices import resize


@pytest.mark.parametrize("seed", range(40))
def test_painting_is_the_arg_max_of_all_the_resized_scores(seed):
    random, classes = np.random.default_rng(seed), (2, 5, 300)[seed % 3]
    coarse, size = tuple(random.integers(1, 24, 2).tolist()), tuple(random.integers(3, 50, 2).tolist())
    logits = F.interpolate(torch.from_numpy(random.normal(0, 3, (3, classes, 4, 4))).float(), coarse, mode="bilinear")
    logits[:, 0] += random.uniform(0, 8)
    scores, place = logits.softmax(1), (slice(1, size[0]), slice(0, size[1] - 2))
    labels = np.zeros((3, size[0] - 1, size[1] - 2), np.uint16 if classes > 256 else np.uint8, order="CF"[seed % 2])
    paint_labels(scores, size, labels, place)
    np.testing.assert_array_equal(labels, resize(scores, size).argmax(1)[:, *place])
