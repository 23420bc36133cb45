"""What users type, through each interface."""

import os
import shutil
import signal
import subprocess
import sys

import nibabel as nib
import numpy as np
import pytest
import torch

import medunet_monai as medunet
from medunet_monai.bundle.layout import read_metadata, shipped_folder
from medunet_monai.cli import main
from medunet_monai.datasets.phantom import phantom
from medunet_monai.evaluation.scoring import read_scores
from medunet_monai.io.read import read_scan
from medunet_monai.io.write import write_scan
from tests.helpers import QUICK, REPOSITORY, dice, flags, labels_in, python

BUNDLE = shipped_folder("mu_net")


def bundle_run(*arguments, config, **settings):
    return python("-m", "monai.bundle", "run", *arguments, "--config_file", config, **settings)


def test_help_does_not_wait_for_torch():
    done = python("-X", "importtime", "-m", "medunet_monai", "--help")
    assert "crossval" in done.stdout and "torch" not in done.stderr and "numpy" not in done.stderr


def test_the_readmes_training_learns_the_phantom_and_says_so(tmp_path):
    narrow = {"network_def::features": [16, 16, 32, 32, 32], "finetune": "false"}
    done = bundle_run("training", *flags(narrow), config=BUNDLE / "train.json", cwd=tmp_path)
    assert done.returncode == 0 and "ERROR" not in done.stdout + done.stderr, done.stderr
    (run,) = (tmp_path / "runs").iterdir()
    assert "generated phantom" in done.stdout and "generated phantom" in (run / "docs/README.md").read_text("utf-8")
    metadata = read_metadata(run)
    assert metadata["training"]["started_from"] is None and min(metadata["validation"]["dice"]) > 0.9
    unseen, found = phantom(1000).labels, labels_in(run / "training/example/phantom_seg.nii.gz")
    assert min(dice(found == organ, unseen == organ) for organ in range(1, 5)) > 0.9


def test_monais_command_takes_folders_as_they_are_typed(phantoms, tmp_path):
    shutil.copytree(phantoms / "images", tmp_path / "2024", ignore=shutil.ignore_patterns("p[1-9]*"))
    done = bundle_run(
        "--dataset_dir", "2024", "--output_dir=a,b#1", config=BUNDLE / "configs/inference.json", cwd=tmp_path
    )
    assert done.returncode == 0 and (tmp_path / "a,b#1/p0_seg.nii.gz").is_file(), done.stderr


def started(*arguments, **settings):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, cwd=REPOSITORY, **settings)


@pytest.mark.skipif(os.name == "nt", reason="sends a POSIX signal")
def test_ctrl_c_during_imports_ends_in_a_line(tmp_path):
    process = started("-X", "importtime", "-m", "medunet_monai", "predict", "scans", tmp_path)
    next(line for line in process.stderr if b"torch._utils" in line)
    process.send_signal(signal.SIGINT)
    rest = process.communicate()[1]
    assert process.returncode == 130 and b"Stopped." in rest and b"Traceback" not in rest


FILLS_UP = """
import resource, signal, sys
import medunet_monai
from medunet_monai.cli import main

def fill_up(schedule, engine):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1, 1))

medunet_monai.Schedule.advance = fill_up
main(sys.argv[1:])
"""


@pytest.mark.skipif(os.name == "nt", reason="limits the size of files")
def test_a_disk_that_fills_during_an_epoch_ends_in_a_line_on_any_terminal(phantoms, tmp_path):
    options = ("--epochs", 3, "--batch_size", 1, "--set", "network_def::features=[4,4,4,4,4]")
    arguments = ("-c", FILLS_UP, "train", phantoms, tmp_path / "ré×", *options)
    process = started(*arguments, env=os.environ | {"PYTHONIOENCODING": "cp932"})
    out, errors = process.communicate()
    assert process.returncode == 1 and b"File too large" in errors.splitlines()[-1], errors
    assert b"Writing to" in out and b"Traceback" not in out + errors, errors


def test_a_run_leaves_the_callers_random_numbers_alone(phantoms, tmp_path):
    before = torch.get_rng_state(), np.random.get_state()[1].copy()
    medunet.train(phantoms, tmp_path / "run", **QUICK | {"epochs": 1})
    assert before[0].equal(torch.get_rng_state()) and np.array_equal(before[1], np.random.get_state()[1])


@pytest.mark.parametrize(
    ("arguments", "config", "message"),
    [
        (("training", "--epoch", 1), "train.json", "Did you mean epochs"),
        (("train",), "train.json", "Use `run training`"),
        (("--dataset_dir", ".", "--output_dir", "out"), "configs/inference.json", "no scan"),
    ],
)
def test_mistakes_that_monai_lets_pass_get_a_plain_error(arguments, config, message, tmp_path):
    done = bundle_run(*arguments, config=BUNDLE / config, cwd=tmp_path)
    assert done.returncode and message in done.stderr and "Traceback" not in done.stderr, done.stderr
    assert not any(tmp_path.iterdir())


def labels_from_every_interface(scan, folder):
    done = bundle_run(
        "--dataset_dir", scan, "--output_dir", folder / "config", config=BUNDLE / "configs/inference.json"
    )
    assert done.returncode == 0, done.stderr
    main(["predict", str(scan), str(folder / "command"), "--device", "cpu"])
    (by_config,), (by_command,) = ((folder / name).glob("*_seg.nii.gz") for name in ("config", "command"))
    for other in (
        labels_in(by_config),
        *(medunet.segment(x, device="cpu")[0] for x in (scan, medunet.load_image(scan))),
    ):
        np.testing.assert_array_equal(other, labels_in(by_command))
    return by_command


def test_every_interface_gives_the_same_labels(phantoms, tmp_path):
    labels = labels_in(labels_from_every_interface(phantoms / "images/p0.nii.gz", tmp_path))
    assert labels.dtype == np.uint8 and labels.shape == (48, 40, 8)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_nibabel_and_itk_place_a_real_scans_labels_on_it(real_data, tmp_path):
    import itk

    scan = tmp_path / "scan.nii.gz"
    write_scan(read_scan(real_data("chaos") / "Train_Sets/MR/8/T2SPIR/DICOM_anon"), scan)
    result = labels_from_every_interface(scan, tmp_path)
    assert set(labels_in(result).ravel()) == {0, 1, 2, 3, 4}
    np.testing.assert_array_equal(nib.load(result).affine, nib.load(scan).affine)
    grids = [
        (*image.GetOrigin(), *image.GetSpacing(), *image.shape, *itk.array_from_matrix(image.GetDirection()).ravel())
        for image in map(itk.imread, (scan, result))
    ]
    assert grids[0] == grids[1]


def test_a_real_patient_goes_from_dicom_to_scores(real_data, tmp_path):
    patient = real_data("chaos") / "Train_Sets/MR/8"
    exports = shutil.copytree(patient, tmp_path / "8", ignore=shutil.ignore_patterns("Ground"))
    assert medunet.predict(exports, tmp_path / "out").done == 3
    main(["evaluate", str(tmp_path / "out"), str(patient), "--output_dir", str(tmp_path / "scores")])
    rows = read_scores(tmp_path / "scores/scores.csv")
    assert len(rows) == 12 and np.mean([row.dice for row in rows]) > 0.9


def test_a_refusal_fails_the_command_while_the_rest_go_on(phantoms, tmp_path):
    inputs = shutil.copytree(phantoms / "images", tmp_path / "in")
    (inputs / "p1.nii.gz").write_bytes((inputs / "p1.nii.gz").read_bytes()[:900])
    with pytest.raises(SystemExit, match=r"p1\.nii\.gz"):
        main(["predict", str(inputs), str(tmp_path / "out")])
    assert len(list((tmp_path / "out").glob("*_seg.nii.gz"))) == 3
    with pytest.raises(SystemExit, match=r"p1.*has no prediction"):
        main(["evaluate", str(tmp_path / "out"), str(phantoms)])


def test_the_evaluation_config_gives_the_scores_of_the_runs_last_validation(phantoms, tmp_path):
    run = medunet.train(phantoms, tmp_path / "run", precision="fp32", **QUICK)
    options = {"dataset_dir": phantoms, "output_dir": tmp_path, "fold": 0, "engine": "torch", "precision": "fp32"}
    done = bundle_run(*flags(options), config=run / "configs/evaluate.json")
    assert done.returncode == 0, done.stderr
    found, expected = (
        [row.dice for row in read_scores(folder / "scores.csv")] for folder in (tmp_path, run / "training")
    )
    assert found == pytest.approx(expected, abs=1e-3)
