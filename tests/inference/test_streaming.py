"""What the inferer leaves out to save time and memory, and what it gathers on the way."""

import copy
import pickle
import tracemalloc

import numpy as np
import pytest
import torch
from monai.transforms import Compose, NormalizeIntensityd

import medunet_monai as medunet
from medunet_monai.errors import InputError
from medunet_monai.inference.certainty import Certainty
from medunet_monai.inference.sparse import score_in_order
from medunet_monai.io.tensor import scan_to_tensor
from medunet_monai.preprocessing.transforms import deferring_scaling
from medunet_monai.scan import Scan
from tests.helpers import Greys, dice, greys_plan, tensor

ORGAN_PLAN = greys_plan(class_names=("rest", "organ"), blend_mm=6.0, single_piece=(1,))


class Bright(torch.nn.Module):
    """Labels what is brighter than the body, and remembers the shapes that it was given."""

    def __init__(self):
        super().__init__()
        self.shapes = []

    def forward(self, x):
        self.shapes += [tuple(x.shape[2:])] * len(x)
        return torch.cat([torch.zeros_like(x), 40 * (x - 0.75)], dim=1)


def ball_in_a_trunk(slice_mm, length_mm=400, centre_mm=200):
    x, y, z = np.ogrid[-40:40:2, -40:40:2, 0:length_mm:slice_mm]
    ball = x**2 + y**2 + (z - centre_mm) ** 2 < 26**2
    return 0.5 * (x**2 + y**2 < 36**2) + 0.5 * ball, np.diag([2, 2, slice_mm, 1.0]), ball


def infer(image, plan, network, **options):
    inferer = medunet.SliceStreamInferer(plan=plan, device="cpu", engine="torch", precision="fp32", **options)
    return inferer(image[None], network)[0]


@pytest.mark.parametrize("centre_mm", [-20, 93, 200, 418])
def test_few_thin_slices_are_scored_and_even_an_organs_tip_at_the_edge_is_found(centre_mm):
    voxels, affine, _ = ball_in_a_trunk(1, centre_mm=centre_mm)
    sparse, dense = Bright(), Bright()
    found = infer(tensor(voxels, affine), ORGAN_PLAN, sparse)[0].numpy() == 1
    exact = infer(tensor(voxels, affine), ORGAN_PLAN, dense, every_slice=True)[0].numpy() == 1
    assert len(dense.shapes) == 400 and len(sparse.shapes) < 40
    assert dice(found, exact) > (0.95 if 0 < centre_mm < 400 else 0.4)


@pytest.mark.parametrize(("fields", "slice_mm"), [({"single_piece": (1,)}, 1), ({"blend_mm": 6.0}, 6)])
def test_plans_for_thin_or_scattered_structures_pass_over_nothing(fields, slice_mm):
    voxels, affine, _ = ball_in_a_trunk(slice_mm, 120, 30)
    infer(tensor(voxels, affine), greys_plan(class_names=("rest", "organ"), **fields), network := Bright())
    assert len(network.shapes) == voxels.shape[2]


@pytest.mark.parametrize("seed", range(30))
def test_a_coarse_look_misses_nothing_as_long_as_its_step_and_scores_no_slice_twice(seed):
    random, scored = np.random.default_rng(seed), []
    count, look_every, at_once = random.integers(1, (60, 7, 6)).tolist()
    organ, start = torch.zeros(count, 1, 1), random.integers(count)
    organ[start : start + look_every + random.integers(5)] = 0.8
    volume = torch.stack([1 - organ, organ], dim=1)

    def score(slices):
        scored.extend(slices)
        return volume[slices]

    result = list(score_in_order(score, np.arange(count), look_every=look_every, at_once=at_once))
    assert torch.equal(torch.stack(result), volume) and len(set(scored)) == len(scored)


@pytest.mark.parametrize("scaling", ["body", "zscore", "range"])
def test_deferred_scaling_gives_the_same_labels_without_a_float_copy(scaling):
    voxels, affine, _ = ball_in_a_trunk(1, 240, 100)
    stored = np.pad((1000 * voxels - 100).astype(np.int16).repeat(3, 0).repeat(3, 1), ((9, 0), (0, 4), (2, 0)))
    plan = greys_plan(scaling=scaling, intensity_range=(-100.0, 900.0), skip_air=True, blend_mm=6.0)
    image = scan_to_tensor(Scan(voxels=stored[None], affine=affine * (1 / 3, 1 / 3, 1, 1)))
    eager = Compose([medunet.CheckScand("image", plan), medunet.ScaleIntensityByPland("image", plan)])
    tracemalloc.start()
    labels = infer(deferring_scaling(eager)({"image": image})["image"], plan, Greys())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * stored.size and "unscaled" not in labels.meta | image.meta
    assert labels.any() and torch.equal(labels, infer(eager({"image": image})["image"], plan, Greys()))


def test_a_stock_transform_after_our_scaling_sees_scaled_values():
    steps = Compose([medunet.ScaleIntensityByPland("image", ORGAN_PLAN), NormalizeIntensityd("image", 0.0, 2.0)])
    voxels, affine, _ = ball_in_a_trunk(8)
    assert deferring_scaling(steps)({"image": tensor(900 * voxels, affine)})["image"].max() == pytest.approx(0.5)


def test_a_network_gets_only_the_sizes_that_its_plan_allows():
    image = tensor(*ball_in_a_trunk(40)[:2])
    for fields, shape in (({"size_multiple": 64}, (64, 64)), ({"fixed_window": True, "window": (32, 48)}, (32, 48))):
        labels = infer(image, greys_plan(class_names=("rest", "organ"), **fields), network := Bright())
        assert set(network.shapes) == {shape} and torch.equal(labels[0] == 1, image[0] > 0.75)


def test_scores_that_are_not_numbers_are_refused():
    network = Greys()
    network.score.bias.data[1] = torch.nan
    with pytest.raises(InputError, match="not numbers"):
        infer(tensor(*ball_in_a_trunk(40)[:2]), greys_plan(), network)


def test_the_pass_starts_again_with_fewer_slices_when_memory_runs_out(monkeypatch):
    image, failures = tensor(*ball_in_a_trunk(8)[:2]), [torch.OutOfMemoryError()]
    expected, maximum = infer(image, ORGAN_PLAN, Bright()), torch.maximum

    def failing_once(*arguments, **options):
        if failures:
            raise failures.pop()
        return maximum(*arguments, **options)

    monkeypatch.setattr(torch, "maximum", failing_once)
    assert torch.equal(infer(image, ORGAN_PLAN, Bright()), expected) and not failures


def test_an_inferer_that_has_worked_can_be_copied():
    inferer, image = medunet.SliceStreamInferer(plan=greys_plan(), engine="torch"), tensor(*ball_in_a_trunk(40)[:2])
    expected = inferer(image[None], Greys())
    for twin in (copy.deepcopy(inferer), pickle.loads(pickle.dumps(inferer))):
        assert torch.equal(twin(image[None], Greys()), expected)


def test_certainty_falls_with_faint_scores_and_with_slices_that_contradict_their_neighbours():
    scores = torch.zeros(6, 5, 4, 3)
    scores[:, 1, 0], scores[:, 2, 1], scores[::2, 3, 2] = 1, 0.6, 1
    certainty = Certainty(5, torch.device("cpu"))
    assert len(list(certainty.watch(iter(scores)))) == 6
    expected = {"soft_dice": (1, 0.75, 1), "neighbour_dice": (1, 1, 0), "steadiness": (1, 1, 0)}
    for name, values in certainty.measures().items():
        np.testing.assert_allclose(values, (np.nan, *expected[name], np.nan), rtol=1e-6)


def test_a_label_map_carries_each_frames_confidence():
    image = tensor(*ball_in_a_trunk(4)[:2])
    confidence = infer(torch.cat([image, 0 * image]), ORGAN_PLAN, Bright()).meta["confidence"]["soft_dice"]
    assert confidence.shape == (2, 2) and confidence[0, 1] > 0.99 and np.isnan(confidence[1]).all()
