"""The real MONAI Deploy and MONAI Label, where they are installed as docs/monai.md says."""

from importlib.metadata import distributions

import monai.bundle
import pytest

from medunet_monai.bundle.layout import METADATA, WEIGHTS, shipped_folder
from tests.helpers import REPOSITORY, python

SERIES = "Train_Sets/MR/1/T2SPIR/DICOM_anon"


def needs(name):
    return pytest.mark.skipif(not any(True for _ in distributions(name=name)), reason=f"{name} is not installed")


@needs("monai-deploy-app-sdk")
def test_a_deploy_application_segments_with_the_folder_and_with_torchscript(real_data, tmp_path):
    root = shipped_folder("mu_net")
    files = {"config_file": str(root / "configs/inference.json"), "meta_file": str(root / METADATA)}
    monai.bundle.ckpt_export("network_def", str(tmp_path / "model.ts"), str(root / WEIGHTS), **files)
    script = REPOSITORY / "scripts/check_monai_deploy.py"
    done = python(script, real_data("chaos") / SERIES, "--torchscript", "model.ts", cwd=tmp_path)
    assert done.returncode == 0 and done.stdout.count("differ from segment()") == 2, done.stdout + done.stderr


@needs("monailabel")
def test_label_s_bundle_task(real_data, tmp_path):
    done = python(REPOSITORY / "scripts/check_monai_label.py", real_data("chaos") / SERIES, cwd=tmp_path)
    assert done.returncode == 0 and "differ from segment()" in done.stdout, done.stdout + done.stderr
