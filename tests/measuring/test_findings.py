from dataclasses import replace

import numpy as np
import pytest
from nibabel.orientations import apply_orientation, inv_ornt_aff

from medunet_monai.datasets.layouts import open_dataset
from medunet_monai.measuring.measurement import measure_labels
from medunet_monai.plan import Plan

SWAPPED_KIDNEYS = np.array([0, 1, 3, 2, 4], np.uint8)


def found(scan, labels, plan):
    return [(f.kind, f.class_name) for f in measure_labels(scan, labels[None], plan).findings]


@pytest.mark.parametrize("seed", range(12))
def test_sides_follow_the_body_however_it_is_stored_and_wherever_it_lies(abdomen, abdomen_plan, seed):
    random = np.random.default_rng(seed)
    orientation = np.column_stack([random.permutation(3), random.choice([-1, 1], 3)])
    padding = [(0, 90), (0, 0), (0, 0)]
    voxels, labels = (np.pad(array, padding) for array in (abdomen.scan.voxels[0], abdomen.labels))
    affine = abdomen.scan.affine @ inv_ornt_aff(orientation, labels.shape)
    affine[:3, 3] += random.uniform(-900, 900, 3)
    scan = replace(abdomen.scan, voxels=apply_orientation(voxels, orientation)[None], affine=affine)
    labels = apply_orientation(labels, orientation)
    assert found(scan, labels, abdomen_plan) == []
    wrong = [("wrong_side", "left kidney"), ("wrong_side", "right kidney")]
    assert found(scan, SWAPPED_KIDNEYS[labels], abdomen_plan) == wrong
    assert found(replace(scan, oriented=False), SWAPPED_KIDNEYS[labels], abdomen_plan) == []


def test_a_lone_organ_is_placed_by_the_body(abdomen, abdomen_plan):
    plan = replace(abdomen_plan, volumes_ml=())
    right_kidney = (abdomen.labels == 2).astype(np.uint8)
    assert found(abdomen.scan, 2 * right_kidney, plan) == []
    assert found(abdomen.scan, 3 * right_kidney, plan) == [("wrong_side", "left kidney")]


def test_half_a_body_has_no_midline(abdomen, abdomen_plan):
    scan = replace(abdomen.scan, voxels=abdomen.scan.voxels[:, :44])
    assert found(scan, abdomen.labels[:44], replace(abdomen_plan, volumes_ml=())) == [("cut", "liver")]


def test_only_expected_organs_can_be_missing(abdomen, abdomen_plan):
    labels = abdomen.labels * (abdomen.labels != 4)
    assert found(abdomen.scan, labels, abdomen_plan) == [("missing", "spleen")]
    assert found(abdomen.scan, labels, replace(abdomen_plan, volumes_ml=(*abdomen_plan.volumes_ml[:4], None))) == []
    assert found(abdomen.scan, 0 * labels, abdomen_plan) == [("empty", None)]


@pytest.mark.parametrize("padding", [0, 3])
def test_a_cut_organ_is_not_also_called_small(abdomen, abdomen_plan, padding):
    voxels, labels = (
        np.pad(array[..., :10], [(0, 0), (0, 0), (0, padding)]) for array in (abdomen.scan.voxels[0], abdomen.labels)
    )
    assert found(replace(abdomen.scan, voxels=voxels[None]), labels, abdomen_plan) == [
        ("cut", "liver"),
        ("cut", "spleen"),
    ]


@pytest.mark.parametrize(("factor", "expected"), [(0.5, 4), (0.6, 0), (1.7, 0), (1.9, 4)])
def test_sizes_must_be_far_outside_the_training_range(abdomen, abdomen_plan, factor, expected):
    scan = replace(abdomen.scan, affine=abdomen.scan.affine @ np.diag([1, 1, factor, 1]))
    assert [kind for kind, _ in found(scan, abdomen.labels, abdomen_plan)] == ["size"] * expected


def test_one_slice_is_not_expected_to_hold_whole_organs(abdomen, abdomen_plan):
    scan = replace(abdomen.scan, voxels=abdomen.scan.voxels[..., 11:12])
    assert found(scan, abdomen.labels[..., 11:12], abdomen_plan) == []


def test_frames_share_a_finding_and_the_gravest_comes_first(abdomen, abdomen_plan):
    no_spleen = abdomen.labels * (abdomen.labels != 4)
    frames = np.stack([abdomen.labels, no_spleen, no_spleen, 0 * no_spleen])
    scan = replace(abdomen.scan, voxels=abdomen.scan.voxels.repeat(4, axis=0))
    assert [finding.message for finding in measure_labels(scan, frames, abdomen_plan).findings] == [
        "Frame 2 and 1 more: spleen was not found.",
        "Frame 4: None of the classes was found.",
    ]


def test_chaos_reference_labels_are_on_their_sides(real_data):
    data = open_dataset(real_data("chaos"))
    plan = Plan(class_names=data.class_names, right_classes=(1, 2), left_classes=(3, 4))
    for case in data.cases[::5]:
        truth = case.read()
        for labels, wrong in ((truth.labels, 0), (SWAPPED_KIDNEYS[truth.labels], 2)):
            assert [kind for kind, _ in found(truth.scan, labels, plan)].count("wrong_side") == wrong
