"""Sets that label only some classes, that show none or that have no labels, alone and together."""

import csv
import json
import logging
from dataclasses import replace

import numpy as np
import pytest
import torch

import medunet_monai as medunet
from medunet_monai.bundle.layout import read_metadata
from medunet_monai.bundle.load import load_plan
from medunet_monai.configs.opening import open_config
from medunet_monai.errors import MedunetError
from medunet_monai.training.step_loss import UNKNOWN, step_loss
from tests.helpers import QUICK, weights, write_phantoms

ALL = {"liver": 1, "right kidney": 2, "left kidney": 3, "spleen": 4}


def write_set(folder, values, *, count=3, first=0, change=None, **fields):
    """`values` holds, for each name, the phantom's class and its value in the masks."""
    table = np.zeros(5, np.uint16)
    for organ, value in values.values():
        table[organ] = value

    def changed(case):
        case = replace(case, labels=table[case.labels])
        return change(case) if change else case

    write_phantoms(folder, count, first=first, change=changed)
    labels = {"background": 0} | {name: value for name, (_, value) in values.items()}
    (folder / "dataset.json").write_text(json.dumps({"labels": labels, **fields}))
    return folder


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    root = tmp_path_factory.mktemp("sets")
    return {
        "all": write_set(root / "all", {name: (organ, organ) for name, organ in ALL.items()}, licence="CC BY-NC 4.0"),
        "large": write_set(root / "large", {"Spleen": (4, 1), "Liver": (1, 2)}, first=3, licence="CC0"),
        "kidneys": write_set(root / "kidneys", {"kidney_left": (3, 7), "Kidney_R": (2, 420)}, first=6, licence="CC0"),
    }


@pytest.fixture(scope="module")
def parent(sets, tmp_path_factory):
    options = QUICK | {
        "epochs": None,
        "steps": 150,
        "network_def::features": [8] * 5,
        "fat_prob": 0,
        "contrast_prob": 0,
    }
    return medunet.train(sets["all"], tmp_path_factory.mktemp("parent") / "run", **options)


def opened(folders, output_dir, bundle="mu_net", **options):
    options = {"dataset_dir": folders, "output_dir": output_dir, "device": "cpu", **options}
    return open_config(bundle, "train", options=options).get_parsed_content


@pytest.mark.parametrize("seed", range(4))
def test_the_loss_blames_nothing_that_the_labels_leave_open(seed):
    generator, loss = torch.Generator().manual_seed(seed), medunet.GDLFocalLoss()
    logits = torch.randn(3, 5, 8, 8, generator=generator, requires_grad=True)
    label, unknown = torch.randint(3, (3, 1, 8, 8), generator=generator), torch.zeros(3, 5, dtype=torch.bool)
    assert torch.allclose(step_loss(loss, logits, label, unknown), loss(logits, label), atol=1e-6)

    unknown[0, 3:], label[1, 0, :4] = True, UNKNOWN
    value = step_loss(loss, logits, label, unknown)
    (gradient,) = torch.autograd.grad(value, logits)
    assert gradient.isfinite().all() and not gradient[1, :, :4].any() and gradient[1, :, 4:].any()
    swapped = logits.detach().clone()
    swapped[0] = swapped[0, [4, 1, 2, 0, 3]]  # the background and the unknown classes change places
    assert torch.allclose(step_loss(loss, swapped, label, unknown), value, atol=1e-6)
    swapped[2] = swapped[2, [4, 1, 2, 0, 3]]  # but not where all are labelled
    assert not torch.allclose(step_loss(loss, swapped, label, unknown), value, atol=1e-5)


def test_sets_meet_by_name_and_get_their_shares(sets, tmp_path):
    part = opened([sets["large"], sets["kidneys"]], tmp_path / "run", shares=[3, 1], **QUICK)
    plan, batches = part("plan"), part("train::dataset")
    assert plan.class_names == ("background", "Spleen", "Liver", "kidney_left", "Kidney_R")
    assert plan.single_piece == (1, 2, 3, 4) and all(plan.volumes_ml[1:])
    batch = batches.canvases(np.random.default_rng(0), 400)
    lacks_kidneys = batch["unknown_classes"][:, 3]
    assert 0.68 < lacks_kidneys.float().mean() < 0.82
    assert set(batch["label"][lacks_kidneys].unique().tolist()) == {0, 1, 2}
    assert set(batch["label"][~lacks_kidneys].unique().tolist()) == {0, 3, 4}


def test_a_scan_that_one_set_holds_out_is_not_trained_on_in_another(sets, tmp_path):
    again = write_set(tmp_path / "again", {"liver": (1, 1)}, count=5)
    data = opened([sets["all"], again], tmp_path / "run", folds=2, **QUICK)("training_run").data
    assert not {case.image_digest for case in data.training} & {case.image_digest for case in data.validation}


def test_ct_beside_mr_is_scaled_by_its_own_rule(sets, tmp_path):
    def as_ct(case):
        voxels = np.where(case.scan.voxels > 100, case.scan.voxels / 10, -1000).astype(np.int16)
        return replace(case, scan=replace(case.scan, voxels=voxels))

    mixed = write_set(tmp_path / "mixed", {"liver": (1, 1)})
    write_set(mixed, {"liver": (1, 1)}, first=3, change=as_ct)
    part = opened(mixed, tmp_path / "run", fold="all", **QUICK)
    assert part("plan").modalities == ("MR", "CT") and -100 < min(part("plan").intensity_range) < 50
    assert all(0.5 < stack.image.max() <= 1.5 for stack in part("train::dataset").stacks)


def test_each_case_is_cut_in_every_plane_of_the_plan(sets, tmp_path):
    options = {"plan_overrides": {"other_planes": ["coronal"]}, "plane_shares": {"axial": 1, "coronal": 3}}
    batch = opened(sets["all"], tmp_path / "run", **QUICK, **options)("train::dataset").canvases(
        np.random.default_rng(0), 400
    )
    coronal = batch["plane"] == 1
    assert 0.68 < coronal.float().mean() < 0.82
    liver = (batch["label"] == 1)[coronal]
    assert batch["image"][coronal][liver].float().median() == pytest.approx(0.5, abs=0.08)


def test_fine_tuning_on_kidneys_keeps_the_other_organs_their_numbers_and_their_terms(parent, sets, tmp_path, caplog):
    part = opened(sets["kidneys"], tmp_path / "run", parent, finetune=True, steps=10, batch_size=4)
    assert all(stack.is_complete and (stack.label == 1).any() for stack in part("train::dataset").stacks)
    with caplog.at_level(logging.INFO, "medunet_monai"):
        part("train::trainer").run()
    metadata = read_metadata(tmp_path / "run")
    assert load_plan(tmp_path / "run") == load_plan(parent) and metadata["data"]["licence"] == "cc-by-nc-4.0"
    assert [dice is None for dice in metadata["validation"]["dice_before"]] == [True, False, False, True]
    assert "Dice before fine-tuning" in caplog.text and "Dice before" in (tmp_path / "run/docs/README.md").read_text()
    scan = sets["all"] / "images/p0.nii.gz"
    before, after = (medunet.segment(scan, one, engine="torch").numpy() == 1 for one in (parent, tmp_path / "run"))
    assert 2 * (before & after).sum() / (before.sum() + after.sum()) > 0.85


def test_fine_tuning_adds_new_classes_after_the_old(parent, tmp_path):
    wider = write_set(tmp_path / "wider", {"pancreas": (4, 1), "Liver": (1, 2)})
    options = {"finetune": True, "steps": 1, "learning_rate": 0, "device": "cpu"}
    tuned = medunet.train(wider, tmp_path / "kept", parent, **options)
    assert load_plan(tuned).class_names == (*load_plan(parent).class_names, "pancreas")
    assert torch.equal(weights(tuned)["classifier.weight"][:5], weights(parent)["classifier.weight"])
    assert "too short to have learned pancreas" in read_metadata(tuned)["training"]["warning"]
    renewed = medunet.train(wider, tmp_path / "renewed", parent, new_head=True, **options)
    assert load_plan(renewed).class_names == ("background", "pancreas", "Liver")


def test_unlabelled_and_organ_free_scans_join_in_and_are_marked(parent, sets, tmp_path):
    for name, fields in (("unlabelled", {}), ("empty", {"holds_none": True})):
        write_phantoms(tmp_path / name, 2, first=20 + len(fields) * 2, labels=False)
        (tmp_path / name / "dataset.json").write_text(json.dumps(fields))
    folders = [sets["large"], tmp_path / "unlabelled", tmp_path / "empty"]
    with pytest.raises(MedunetError, match="--label_with"):
        medunet.train(folders, tmp_path / "run", **QUICK)
    part = opened(folders, tmp_path / "run", label_with=parent, **QUICK | {"epochs": 1})
    stacks = {stack.case: stack for stack in part("train::dataset").stacks}
    assert (stacks["set 2/p20"].label == 2).any() and stacks["set 3/p22"].is_complete
    assert not stacks["set 3/p22"].label.any()
    part("train::trainer").run()
    metadata = read_metadata(tmp_path / "run")
    assert (metadata["training"]["model_labelled_cases"], metadata["data"]["licence"]) == (2, "cc-by-nc-4.0")
    with (tmp_path / "run/training/cases.csv").open() as file:
        assert {row["set"] for row in csv.DictReader(file) if row["labels"] == "model"} == {"2"}


def test_test_cases_are_scored_once_at_the_end_and_sparse_values_are_kept(tmp_path, caplog):
    for part, first in (("train", 0), ("val", 2), ("test", 4)):
        write_set(tmp_path / "set" / part, {"liver": (1, 205), "spleen": (4, 420)}, count=2, first=first)
        (tmp_path / "set" / part / "dataset.json").replace(tmp_path / "set/dataset.json")
    with caplog.at_level(logging.INFO, "medunet_monai"):
        bundle = medunet.train(tmp_path / "set", tmp_path / "run", **QUICK)
    assert load_plan(bundle).label_values == (0, 205, 420) and "spleen is 420 in the set's masks" in caplog.text
    validated, tested = ((bundle / "training" / name).read_text() for name in ("scores.csv", "test_scores.csv"))
    assert "val/p2" in validated and "test/" not in validated and tested.count("test/p4,test/p4") == 2


def test_fine_tuning_on_thin_slices_keeps_the_first_layers(tmp_path):
    def thin(case):
        return replace(case, scan=replace(case.scan, affine=np.diag([4.0, 4, 4, 1])))

    folder = write_phantoms(tmp_path / "thin", 3, change=thin)
    assert opened(folder, tmp_path / "new", **QUICK)("plan").context_mm
    assert not opened(folder, tmp_path / "tuned", finetune=True, new_head=True, device="cpu")("plan").context_mm
