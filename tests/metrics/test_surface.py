import numpy as np
import pytest
from scipy import ndimage

from medunet_monai.metrics.chaos import chaos_measures, chaos_score
from medunet_monai.metrics.surface import border_distances


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(("shape", "spacing"), [((20, 24, 9), (0.7, 1.3, 5.0)), ((30, 40), (2.0, 0.5))])
@pytest.mark.parametrize("seed", range(3))
def test_agrees_with_monai(shape, spacing, seed):
    import torch
    from monai import metrics

    random = np.random.default_rng(seed)
    masks = [ndimage.gaussian_filter(random.normal(size=shape), 2) > 0.02 for _ in range(2)]
    ours = border_distances(*map(np.atleast_3d, masks), np.diag([*spacing, 1][:3]))
    tensors = [torch.from_numpy(mask)[None, None] for mask in masks]
    options = {"include_background": True, "spacing": spacing}
    expected = [
        metrics.compute_hausdorff_distance(*tensors, **options),
        metrics.compute_hausdorff_distance(*tensors, percentile=95, **options),
        metrics.compute_average_surface_distance(*tensors, symmetric=True, **options),
    ]
    assert [ours.largest(), ours.percentile(95), ours.mean()] == pytest.approx(list(map(float, expected)), rel=1e-5)


def test_a_sheared_grid_measures_true_distances():
    first, second = np.zeros((2, 5, 5, 5), bool)
    first[1, 1, 1] = second[1, 1, 2] = True
    assert border_distances(first, second, np.array([[1, 0, 3], [0, 1, 0], [0, 0, 4]])).largest() == 5


def test_empty_masks():
    empty, full = np.zeros((3, 3, 3), bool), np.ones((3, 3, 3), bool)
    assert border_distances(empty, full, np.eye(3)).percentile(95) == np.inf
    assert np.isnan(border_distances(empty, empty, np.eye(3)).largest())
    for pair in ((empty, np.pad(full[:1, :1, :1], 1)), (np.pad(full[:1, :1, :1], 1), empty), (empty, full)):
        assert chaos_measures(*pair, np.eye(3))["chaos_score"] == 0
    assert chaos_measures(full, full, np.eye(3))["chaos_score"] == 100


def test_chaos_gives_no_border_to_the_volume_s_faces():
    predicted, reference = np.zeros((2, 4, 4, 20), bool)
    predicted[..., :11] = reference[..., :10] = True
    assert chaos_measures(predicted, reference, np.diag([1, 1, 3])) == pytest.approx(
        {"dice": 20 / 21, "ravd": 10, "assd": 3, "mssd": 3, "chaos_score": (2000 / 21 + 0 + 80 + 95) / 4}
    )


def test_dice_under_the_threshold_earns_nothing():
    assert chaos_score({"dice": 0.79, "ravd": 0, "assd": 0, "mssd": 0}) == 75


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("tolerance", [0.5, 2.1, 4.3])
def test_surface_dice_is_monai_s(tolerance):
    import torch
    from monai.metrics import compute_surface_dice

    spacing = (0.7, 1.3, 3.0)
    found, true = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(2, 24, 20, 9)), (0, 2, 2, 1)) > 0.02
    tensors = (torch.from_numpy(mask)[None, None] for mask in (found, true))
    expected = compute_surface_dice(*tensors, [tolerance], include_background=True, spacing=spacing).item()
    assert border_distances(found, true, np.diag(spacing)).share_within(tolerance) == pytest.approx(expected)
