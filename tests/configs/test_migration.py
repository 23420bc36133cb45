"""What format 1 stored opens whole, through our commands and through MONAI's."""

import json
import logging
import shutil
from pathlib import Path

import numpy as np
import pytest
from monai.bundle import ConfigParser, ConfigWorkflow
from PIL import Image

import medunet_monai as medunet
from medunet_monai.bundle.layout import read_json, read_metadata
from medunet_monai.bundle.recipe import template
from medunet_monai.configs.migration import migrated
from medunet_monai.datasets.phantom import phantom
from medunet_monai.errors import MedunetError
from medunet_monai.evaluation.scoring import read_scores
from medunet_monai.io.write import write_scan
from tests.helpers import QUICK, labels_in

STORED = Path(__file__).parents[1] / "bundle/stored"
BUNDLE = STORED / "format_1"
EXACT = {"device": "cpu", "engine": "torch", "precision": "fp32"}


def monai_runs(name, run_id="run", **options):
    workflow = ConfigWorkflow(str(BUNDLE / "configs" / name), logging_file=False, run_id=run_id, **options)
    workflow.initialize()
    workflow.run()
    workflow.finalize()


def assert_stored_labels(labels):
    stored = np.asarray(Image.open(STORED / "format_1.png"))
    assert len(np.unique(stored)) > 2 and np.mean(np.hstack(labels.T) != stored) < 1e-4


def test_it_gives_the_labels_that_it_gave_through_every_interface(tmp_path):
    write_scan(phantom(1000).scan, scan := tmp_path / "scan.nii.gz")
    assert_stored_labels(medunet.segment(scan, BUNDLE, **EXACT)[0].numpy())
    medunet.predict(scan, tmp_path / "ours", BUNDLE, **EXACT)
    monai_runs("inference.json", dataset_dir=str(scan), output_dir=str(tmp_path / "monai"), **EXACT)
    for folder in ("ours", "monai"):
        assert_stored_labels(labels_in(tmp_path / folder / "scan_seg.nii.gz"))

    parser = ConfigParser(read_json(BUNDLE / "configs/inference.json") | EXACT | {"bundle_root": str(BUNDLE)})
    part = parser.get_parsed_content  # as MONAI Label does, without `initialize`
    item = part("preprocessing")({"image": str(scan)})
    item["pred"] = part("inferer")(item["image"][None], part("network"))[0]
    assert_stored_labels(part("postprocessing")(item)["pred"][0].numpy())


def test_it_trains_on_and_scores_through_both_commands(phantoms, tmp_path):
    options = {"epochs": 1, "finetune": True, "device": "cpu"}
    medunet.train(phantoms, tmp_path / "ours", BUNDLE, **options)
    monai_runs("train.json", "training", dataset_dir=str(phantoms), output_dir=str(tmp_path / "monai"), **options)
    for folder in ("ours", "monai"):
        recipe = read_json(tmp_path / folder / "configs/train.json")
        assert recipe["train"]["preprocessing"] == read_json(BUNDLE / "configs/train.json")["train"]["preprocessing"]
        assert recipe["format_version"] == read_metadata(tmp_path / folder)["format_version"] == 2
    monai_runs("evaluate.json", dataset_dir=str(phantoms), output_dir=str(tmp_path), **EXACT)
    assert len(read_scores(tmp_path / "scores.csv")) == 16


def test_what_its_author_changed_is_carried_over():
    config = read_json(BUNDLE / "configs/train.json")
    config["train"]["handlers"][1]["time_share"] = 0.2
    config["train"]["handlers"].append(own := {"_target_": "mine.Handler", "folder": "$@experiment.folder"})
    config["schedule"]["shape"], config["train"]["dataset"]["foreground"] = "constant", 0.9
    today = migrated(json.loads(json.dumps(config)))
    assert today["train"]["built_in"]["validation"] == template("train")["train"]["built_in"]["validation"] | {
        "time_share": 0.2
    }
    assert today["train"]["handlers"] == [own | {"folder": "$@training_run.folder"}]
    assert (today["schedule"]["shape"], today["train"]["dataset"]["foreground"]) == ("constant", 0.9)
    assert (today["loss"], today["contrast_prob"]) == (config["loss"], config["contrast_prob"])


def test_its_checkpoint_resumes(phantoms, tmp_path, caplog):
    """The run had `QUICK`'s options, and was stopped in its second epoch."""
    (tmp_path / "training").mkdir()
    (tmp_path / "training/unfinished").touch()
    shutil.copy(STORED / "format_1_checkpoint.pt", tmp_path / "training/checkpoint.pt")
    with pytest.raises(MedunetError, match=r"other settings: seed\."):
        medunet.train(phantoms, tmp_path, seed=1, **QUICK)
    with caplog.at_level(logging.INFO, "medunet_monai"):
        medunet.train(phantoms, tmp_path, **QUICK)
    assert "Resuming after epoch 1" in caplog.text and read_metadata(tmp_path)["training"]["epochs"] == 2
