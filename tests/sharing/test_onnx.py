"""The script in docs/onnx.md, run as it stands."""

import os
import re
import sys
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
import torch
from monai.transforms import Compose, NormalizeIntensityd

from medunet_monai import Segmenter
from medunet_monai.datasets.phantom import phantom
from medunet_monai.io.read import read_scan
from medunet_monai.io.write import write_scan
from medunet_monai.sharing.onnx_model import onnx_bytes
from medunet_monai.sharing.onnx_notes import describe_slices
from tests.helpers import REPOSITORY, dice, greys_plan, labels_in, python
from tests.inference.pipelines import segmenter_for

pytest.importorskip("onnx")
SCRIPT = re.search(r"```python\n(.*?)```", (REPOSITORY / "docs/onnx.md").read_text(), re.DOTALL)[1]
CT_TOO = {"modality": "MR", "other_modalities": ("CT",), "intensity_range": (-200, 300)}


class Lopsided(torch.nn.Module):
    """Looks to one side, and at its last channel most: turned, resized or reordered slices give other labels."""

    def __init__(self, channels):
        super().__init__()
        self.score, levels = torch.nn.Conv2d(channels, 3, 5, padding=2), torch.tensor([0.0, 0.45, 0.9])
        weight = torch.zeros(3, channels, 5, 5)
        weight[:, 0, 2, 2], weight[:, -1, 0, 3] = 10 * levels, 30 * levels
        self.score.load_state_dict({"weight": weight, "bias": -20 * levels**2})

    def forward(self, x):
        return self.score(x)


def run_script(model, scan, folder, monkeypatch):
    (folder / "net.onnx").write_bytes(model)
    monkeypatch.setattr(sys, "argv", ["", str(folder / "net.onnx"), str(scan), str(folder / "labels.nii")])
    exec(SCRIPT, {})
    assert np.allclose(nib.load(folder / "labels.nii").affine, nib.load(scan).affine)
    return labels_in(folder / "labels.nii")


@pytest.mark.parametrize(
    ("fields", "is_ct", "turned"),
    [
        ({"skip_air": True, "blend_mm": 8.0, "single_piece": (1,), "spacing": (3.0, 2.5)}, False, False),
        (CT_TOO | {"skip_air": True}, True, False),
        (CT_TOO | {"other_planes": ("coronal",)}, False, True),
        ({"plane": "acquired", "scaling": "zscore", "context_mm": (-12.0, 12.0), "spacing": (7.0, 7.0)}, False, True),
        ({"spacing": None, "longest_side": 64, "fill_holes": (1,)}, False, False),
    ],
)
def test_the_script_follows_the_plan(fields, is_ct, turned, tmp_path, monkeypatch):
    plan, scan = greys_plan(**{"spacing": (4.0, 4.0)} | fields), phantom(3).scan
    voxels = scan.voxels[0].astype(np.float32)
    if is_ct:
        voxels = np.where(voxels > 0.1 * voxels.max(), voxels / voxels.max() * 500 - 190, -1000).astype(np.float32)
    nib.save(nib.Nifti1Image(voxels, scan.affine[[0, 2, 1, 3]] if turned else scan.affine), tmp_path / "scan.nii")
    network = Lopsided(plan.network_channels)
    expected = segmenter_for(plan, network=network).label_image(tmp_path / "scan.nii")[0].numpy()
    found = run_script(onnx_bytes(network, plan, {}), tmp_path / "scan.nii", tmp_path, monkeypatch)
    assert min(dice(found == index, expected == index) for index in (1, 2)) > 0.99


def test_the_script_reproduces_a_real_scan_without_torch(real_data, tmp_path):
    scan = read_scan(real_data("chaos") / "Train_Sets/MR/1/T2SPIR/DICOM_anon")
    write_scan(replace(scan, voxels=scan.voxels[..., :28]), tmp_path / "scan.nii")
    segmenter = Segmenter("mu_net", device="cpu")
    (tmp_path / "net.onnx").write_bytes(onnx_bytes(segmenter.network, segmenter.plan, {}, segmenter.preprocessing))
    alone = f"{SCRIPT}\nassert not {{'torch', 'monai', 'medunet_monai'}} & set(sys.modules)"
    done = python("-c", alone, "net.onnx", "scan.nii", "labels.nii", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    found, expected = labels_in(tmp_path / "labels.nii"), segmenter.label_image(tmp_path / "scan.nii")[0].numpy()
    assert min(dice(found == index, expected == index) for index in range(1, 5)) > 0.98


def test_the_notes_state_the_plan():
    notes = describe_slices(greys_plan(**CT_TOO, other_planes=("coronal",), size_multiple=32))
    assert (
        "coronal slices the row index rises towards the patient's right, and the column index towards superior"
        in (notes["orientation"])
    )
    assert "-200 to 300" in notes["scaling"] and "2 mm" in notes["size"] and "multiples of 32" in notes["size"]
    assert "preprocessing" not in notes


def test_other_preprocessing_is_stated_and_stops_the_script(tmp_path, monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    model = onnx_bytes(Lopsided(1), greys_plan(), {}, Compose([NormalizeIntensityd("image")]))
    assert "ORT_DISABLE_TELEMETRY" not in os.environ and str(REPOSITORY).encode() not in model
    assert b"percentile" not in model
    with pytest.raises(SystemExit, match="NormalizeIntensityd"):
        run_script(model, "unread.nii", tmp_path, monkeypatch)


def test_a_fixed_window_stays_fixed():
    model = onnx_bytes(Lopsided(1), greys_plan(fixed_window=True, window=(48, 32)), {})
    dims = sys.modules["onnx"].load_from_string(model).graph.input[0].type.tensor_type.shape.dim
    assert [dim.dim_param or dim.dim_value for dim in dims] == ["batch", 1, 48, 32]
