"""Two gloo processes stand in for two GPUs."""

import numpy as np

import medunet_monai as medunet
from medunet_monai.bundle.layout import read_metadata, shipped_folder
from tests.helpers import QUICK, flags, labels_in, python

TORCHRUN = ("-m", "torch.distributed.run", "--standalone", "--local_addr", "127.0.0.1", "--nproc_per_node", 2, "-m")


def test_two_ranks_train_one_bundle(phantoms, tmp_path):
    configs = [str(shipped_folder("mu_net") / "configs" / name) for name in ("train.json", "multi_gpu_train.json")]
    options = QUICK | {"config_file": configs, "dataset_dir": phantoms, "output_dir": tmp_path / "run", "folds": 2}
    done = python(*TORCHRUN, "monai.bundle", "run", "training", *flags(options))
    assert done.returncode == 0, done.stderr
    metadata = read_metadata(tmp_path / "run")
    assert (metadata["training"]["batch_size"], metadata["validation"]["cases"]) == (8, 2)


def test_two_ranks_share_a_batch_of_scans_and_one_report(phantoms, tmp_path):
    options = {"engine": "torch", "precision": "fp32", "device": "cpu"}
    done = python(*TORCHRUN, "medunet_monai", "predict", phantoms / "images", tmp_path / "two", *flags(options))
    assert done.returncode == 0, done.stderr
    medunet.predict(phantoms / "images", tmp_path / "one", **options)
    one, two = (sorted((tmp_path / name).glob("*_seg.nii.gz")) for name in ("one", "two"))
    assert len(two) == 4 and len((tmp_path / "two/volumes.csv").read_text().splitlines()) == 5
    for a, b in zip(one, two, strict=True):
        assert np.mean(labels_in(a) != labels_in(b)) < 1e-3
