import numpy as np
import pytest
from sklearn import metrics

from medunet_monai.metrics.overlap import confusion, overlap_scores


@pytest.mark.parametrize("seed", range(3))
def test_agrees_with_scikit_learn(seed):
    random = np.random.default_rng(seed)
    predicted, reference = random.integers(0, 20, (2, 9, 30, 7), np.uint8)
    inside = random.random(reference.shape) < 0.7
    counts = confusion(np.asfortranarray(predicted), reference, 20, inside)
    true, found = reference[inside], predicted[inside]
    assert np.array_equal(counts, metrics.confusion_matrix(true, found))
    scores = overlap_scores(counts)
    for name, measure in (("dice", metrics.f1_score), ("iou", metrics.jaccard_score), ("recall", metrics.recall_score)):
        assert scores[name] == pytest.approx(measure(true, found, average=None))
    assert scores["accuracy"][3] == pytest.approx(metrics.accuracy_score(true == 3, found == 3))


def test_only_a_class_in_neither_map_is_undefined():
    scores = overlap_scores(confusion(np.array([0, 1, 0]), np.array([0, 0, 2]), 4))
    for name in ("dice", "iou", "recall"):
        np.testing.assert_array_equal(scores[name][1:], [0, 0, np.nan])


def test_counts_across_blocks():
    labels = np.zeros(3_000_000, np.uint8)
    labels[-5:] = 1
    assert confusion(labels, labels[::-1], 2).tolist() == [[2_999_990, 5], [5, 0]]


@pytest.mark.parametrize("predicted", [[0, 2], [-1, 0], [0]])
def test_refuses_other_classes_and_shapes(predicted):
    with pytest.raises(ValueError, match=r"class indices|Shapes differ"):
        confusion(np.array(predicted), np.array([0, 1]), 2)
