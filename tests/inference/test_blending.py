import numpy as np
import pytest
import torch
from scipy import ndimage

from medunet_monai.inference.blending import BlendedScores


@pytest.mark.parametrize("seed", range(30))
def test_any_runs_of_slices_give_the_whole_volumes_gaussian(seed):
    generator = np.random.default_rng(seed)
    first, count, run = generator.integers(0, 5), generator.integers(1, 60), generator.integers(1, 9)
    sigma = generator.choice([0.2, 0.7, 2.0, 6.0, 40.0])
    volume, slices = generator.random((first + count, 3, 4, 5), dtype=np.float32), np.arange(first, first + count)
    blended = BlendedScores(iter(torch.from_numpy(volume[first:])), slices, sigma)
    result = torch.cat([blended(slices[start : start + run]) for start in range(0, count, run)])
    sums, weights = (
        ndimage.gaussian_filter1d(values, sigma, axis=0, mode="constant", radius=blended.reach)
        for values in (volume[first:], np.ones_like(volume[first:]))
    )
    np.testing.assert_allclose(result, sums / weights, atol=1e-5)


def test_one_slices_stray_opinion_is_outvoted():
    scores = torch.tensor([0.0, 0, 1, 0, 0])[:, None]
    assert BlendedScores(iter(scores), np.arange(5), sigma=1.5)(np.arange(5)).max() < 0.5
