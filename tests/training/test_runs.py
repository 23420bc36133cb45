import json
import logging
import signal
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import medunet_monai as medunet
from medunet_monai.bundle.layout import read_metadata, shipped_folder, shipped_overlays
from medunet_monai.bundle.recipe import bundle_configs
from medunet_monai.configs.opening import open_config
from medunet_monai.configs.trust import read_untrusted
from medunet_monai.errors import MedunetError, OutputError
from medunet_monai.io.weights import read_tensors
from medunet_monai.training.folder import RunFolder
from medunet_monai.training.schedule import Schedule
from tests.helpers import QUICK, python, weights, write_phantoms

KILLED_IN_THE_THIRD_EPOCH = """
import json, os, signal, sys
import medunet_monai
advance = medunet_monai.Schedule.advance
def advance_or_die(self, engine):
    if engine.state.epoch == 3 and engine.state.iteration % engine.state.epoch_length == 2:
        os.kill(os.getpid(), signal.SIGKILL)
    advance(self, engine)
medunet_monai.Schedule.advance = advance_or_die
medunet_monai.train(sys.argv[1], sys.argv[2], **json.loads(sys.argv[3]))
"""


@pytest.fixture(scope="module")
def finished(phantoms, tmp_path_factory):
    return medunet.train(phantoms, tmp_path_factory.mktemp("finished") / "run", **QUICK)


def same(first, second):
    return all(torch.equal(a, b) for a, b in zip(weights(first).values(), weights(second).values(), strict=True))


def test_a_run_leaves_a_bundle_and_keeps_what_is_private_apart(finished):
    private = {path.name for path in (finished / "training").iterdir()}
    assert {"scores.csv", "curves.png", "tensorboard"} <= private and not {"cache", "checkpoint.pt"} & private
    assert read_metadata(finished)["validation"]["patients"] == 1
    assert {tensor.dtype for tensor in weights(finished).values()} == {torch.float16, torch.int64}


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="reads Linux's list of mapped files")
def test_the_cache_is_unmapped_before_it_is_deleted_as_windows_needs(phantoms, tmp_path, monkeypatch):
    mapped, mark_finished = [], RunFolder.mark_finished

    def watched(folder):
        mapped.append(str(folder.cache) in Path("/proc/self/maps").read_text())
        mark_finished(folder)

    monkeypatch.setattr(RunFolder, "mark_finished", watched)
    medunet.train(phantoms, tmp_path / "run", **QUICK | {"epochs": 1})
    assert mapped == [False]


def test_a_run_on_every_case_gives_a_bundle_without_scores(phantoms, tmp_path):
    bundle = medunet.train(phantoms, tmp_path / "run", **QUICK | {"epochs": 1, "fold": "all"})
    assert RunFolder(bundle).finished and not read_metadata(bundle).get("validation")


def test_no_step_is_lost_or_added_when_writing_the_bundle_fails(phantoms, tmp_path, monkeypatch):
    def full_disk(*_, **__):
        raise OutputError("No space is left.")

    options = QUICK | {"epochs": 5, "steps": 4}
    with monkeypatch.context() as patch, pytest.raises(OutputError):
        patch.setattr("medunet_monai.training.finishing.write_bundle", full_disk)
        medunet.train(phantoms, tmp_path / "run", **options)
    assert read_tensors(RunFolder(tmp_path / "run").checkpoint)["iteration"] == 4
    resumed = medunet.train(phantoms, tmp_path / "run", **options)
    assert same(resumed, medunet.train(phantoms, tmp_path / "whole", **options))


def test_seeds_repeat(finished, phantoms, tmp_path):
    assert same(finished, medunet.train(phantoms, tmp_path / "again", **QUICK))
    assert not same(finished, medunet.train(phantoms, tmp_path / "other", seed=1, **QUICK))


def test_a_killed_and_resumed_run_ends_like_an_uninterrupted_one(phantoms, tmp_path, caplog):
    options, cut = QUICK | {"epochs": 4}, tmp_path / "cut"
    assert python("-c", KILLED_IN_THE_THIRD_EPOCH, phantoms, cut, json.dumps(options)).returncode == -signal.SIGKILL
    with pytest.raises(MedunetError, match="other settings: seed"):
        medunet.train(phantoms, cut, seed=5, **options)
    with caplog.at_level(logging.INFO, "medunet_monai"):
        medunet.train(phantoms, cut, **options)
    assert "Resuming after epoch" in caplog.text
    assert same(cut, medunet.train(phantoms, tmp_path / "whole", **options))


def test_a_resume_is_refused_once_a_mask_has_changed(tmp_path, monkeypatch):
    folder, advance = write_phantoms(tmp_path / "set"), Schedule.advance

    def advance_or_stop(self, engine):
        advance(self, engine)
        if engine.state.epoch == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(Schedule, "advance", advance_or_stop)
    with pytest.raises(KeyboardInterrupt):
        medunet.train(folder, tmp_path / "run", **QUICK)
    write_phantoms(folder, change=lambda case: replace(case, labels=np.roll(case.labels, 2, axis=0)))
    with pytest.raises(MedunetError, match="other settings: images and masks"):
        medunet.train(folder, tmp_path / "run", **QUICK)


def test_no_run_writes_over_a_run_or_a_shipped_bundle(finished, phantoms, tmp_path):
    for taken in (finished, shipped_folder("mu_net"), phantoms):
        with pytest.raises(MedunetError, match="already holds"):
            medunet.train(phantoms, taken, **QUICK)
    lock = RunFolder(tmp_path).claim()
    with pytest.raises(MedunetError, match="Another run"):
        medunet.train(phantoms, tmp_path, **QUICK)
    lock.release()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epoch": 1}, "Did you mean epochs"),
        ({"epochs": 0}, "epochs must be"),
        ({"max_minutes": "ten"}, "max_minutes must be"),
        ({"fold": 9}, "fold must be"),
        ({"hold_out": "T2"}, "hold_out must be"),
        ({"plan_overrides": {"windows": [32, 32]}}, "no field windows"),
        ({"overlays": ["u_net"]}, "no overlay u_net"),
    ],
)
def test_a_bad_option_is_named_before_any_work(options, message, phantoms, tmp_path):
    with pytest.raises(MedunetError, match=message):
        medunet.train(phantoms, tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_a_missing_or_empty_folder_is_named(tmp_path):
    for folder, message in ((tmp_path / "absent", "does not exist"), (tmp_path, "is empty")):
        with pytest.raises(MedunetError, match=message):
            medunet.train(folder, tmp_path / "run")


def test_a_time_limit_runs_the_whole_schedule(monkeypatch):
    from ignite.engine import Engine

    rates, optimizer = [], torch.optim.SGD([torch.zeros(1)], lr=1)
    monkeypatch.setattr(Schedule, "elapsed", property(lambda _: 20.0 + len(rates) / 2))  # loading took 20 s
    schedule = Schedule(optimizer=optimizer, epochs=None, max_minutes=2)
    engine = Engine(lambda *_: rates.append(optimizer.param_groups[0]["lr"]))
    schedule.attach(engine)
    engine.run(range(7), max_epochs=schedule.max_epochs)
    assert len(rates) == 200 and max(rates) > 0.99 and rates[-1] < 0.001


def test_fine_tuning_keeps_the_weights_and_replaces_the_head_for_new_classes(finished, phantoms, tmp_path, caplog):
    names = {"class_names": ["background", "a", "b", "c", "d"]}
    options = {"finetune": True, "epochs": 1, "learning_rate": 0, "seed": 3, "device": "cpu", "plan_overrides": names}
    with caplog.at_level(logging.INFO, "medunet_monai"):
        tuned = weights(medunet.train(phantoms, tmp_path / "tuned", finished, **options))
    changed = {key for key, tensor in weights(finished).items() if not torch.equal(tensor, tuned[key])}
    assert {key for key in changed if key.endswith(("weight", "bias"))} == {"classifier.weight", "classifier.bias"}
    assert "head is replaced" in caplog.text


# Those that only name a network of ours are held to the networks' contract, and take seconds each to train.
@pytest.mark.parametrize("overlay", ["unet", "ce_net", "ablation_none", "mu_net_paper", "medu_net_paper"])
def test_a_shipped_overlay_trains_a_bundle_that_needs_no_trust(overlay, phantoms, tmp_path):
    small = {"plan_overrides::window": [32, 32], "steps": 1, "batch_size": 2, "device": "cpu"}
    bundle = medunet.train(phantoms, tmp_path / "run", overlays=[overlay], **small)
    assert medunet.segment(phantoms / "images/p0.nii.gz", bundle, engine="torch").shape == (1, 48, 40, 8)


@pytest.mark.parametrize("overlay", shipped_overlays())
def test_each_shipped_overlay_gives_configs_that_need_no_trust(overlay, tmp_path):
    recipe = open_config("mu_net", "train", overlays=[overlay]).get()
    (tmp_path / "train.json").write_text(json.dumps(bundle_configs(recipe)["train.json"]))
    assert read_untrusted(tmp_path / "train.json")["network_def"] == recipe["network_def"]
