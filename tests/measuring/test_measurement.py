from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from medunet_monai.measuring import regions
from medunet_monai.measuring.extents import find_extents
from medunet_monai.measuring.measurement import measure_labels
from medunet_monai.plan import Plan
from medunet_monai.scan import Scan


@pytest.fixture
def organs(abdomen, abdomen_plan):
    def measured(labels=abdomen.labels, scan=abdomen.scan, soft_dice=0.97, kept=1.0, **options):
        signals = {"soft_dice": np.full((1, 5), soft_dice), "kept": np.full((1, 5), kept)}
        plan = replace(abdomen_plan, single_piece=options.pop("single_piece", (1, 2, 3, 4)))
        return measure_labels(scan, labels[None], plan, signals=signals, **options).frames[0].organs

    return measured


def test_intensities_are_those_of_the_organs_own_voxels(abdomen, organs):
    for index, organ in enumerate(organs().values(), 1):
        values = abdomen.scan.voxels[0][abdomen.labels == index]
        assert (organ.status, organ.mean, organ.median) == ("whole", pytest.approx(values.mean()), np.median(values))


def test_ct_stored_with_an_offset_is_measured_in_hounsfield_units(abdomen, organs):
    units = np.where(abdomen.labels > 0, 60, np.where(abdomen.scan.voxels > 100, -90, -1000))
    assert organs(scan=replace(abdomen.scan, voxels=units + 1024, modality="CT"))["liver"].median == 60


@pytest.mark.parametrize("fault", ["soft", "discarded", "gap", "halved"])
def test_each_sign_of_a_wrong_organ_lowers_its_confidence(abdomen, organs, fault):
    labels, sound = abdomen.labels.copy(), organs()["liver"]
    if fault in ("gap", "halved"):
        labels[..., slice(8, 11) if fault == "gap" else slice(10, None)] = 0
    wrong = organs(labels, soft_dice=0.5 if fault == "soft" else 0.97, kept=0.5 if fault == "discarded" else 1)["liver"]
    assert sound.confidence > 0.9
    assert wrong.confidence < sound.confidence - 0.1


def test_only_a_networks_solid_organs_are_doubted_for_their_confidence(organs):
    assert organs(soft_dice=0.5, kept=0.5)["liver"].status == "doubtful"
    assert organs(soft_dice=0.5, kept=0.5, predicted=False)["liver"].status == "whole"
    vessel = organs(soft_dice=0.3, single_piece=())["liver"]
    assert (vessel.status, vessel.confidence) == ("whole", 0.3)


def test_a_fat_image_without_a_header_is_doubted(abdomen, organs):
    fat = np.where(abdomen.labels > 0, abdomen.scan.voxels // 10, abdomen.scan.voxels)
    assert {organ.status for organ in organs(scan=replace(abdomen.scan, voxels=fat)).values()} == {"doubtful"}


def test_organs_beyond_a_slab_are_no_doubt(abdomen, abdomen_plan):
    scan = replace(abdomen.scan, voxels=abdomen.scan.voxels[..., 10:])
    findings = measure_labels(scan, abdomen.labels[None, ..., 10:], abdomen_plan).findings
    assert {finding.kind for finding in findings} == {"cut", "out_of_view"}


@pytest.mark.parametrize("seed", range(10))
def test_strays_are_found_with_their_size_and_place_in_any_memory_layout(monkeypatch, seed):
    monkeypatch.setattr(regions, "CELLS", 16)
    random = np.random.default_rng(seed)
    labels = np.zeros((40, 45, 30), np.uint8)
    labels[:15, :15, :10] = 1
    labels[30:32, 5:8, 20] = labels[39, 44, 29] = 1
    labels = np.flip(labels.transpose(random.permutation(3)), random.integers(3))
    strays = regions.Region(labels, find_extents(labels, 2), 1).strays()
    pieces = ndimage.label(labels)[0]
    assert [(stray.size, np.sum(pieces == pieces[stray.voxel])) for stray in strays] == [(6, 6), (1, 1)]


def test_pictures_have_no_volumes_and_colours_no_mean():
    scan = Scan(voxels=np.ones((3, 4, 4, 1)), affine=np.eye(4), calibrated=False)
    measured = measure_labels(scan, np.ones((1, 4, 4, 1), np.uint8), Plan(class_names=("skin", "lesion")))
    assert (measured.volumes_ml, measured.frames[0].sizes) == ({}, {"lesion": 16})
    assert measured.frames[0].organs["lesion"].mean is None
