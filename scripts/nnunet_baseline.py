"""nnU-Net 2D as a baseline: a model folder for its own command, and its network as one of our bundles.

The weights are untrained. nnU-Net plans its network, patch and spacing from the data, and its time follows from those.
"""

import json
import os
import subprocess
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from monai.networks.nets import DynUNet
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F

from medunet_monai.bundle.layout import read_json, read_metadata, shipped_folder
from medunet_monai.bundle.load import load_plan
from medunet_monai.bundle.write import write_bundle
from medunet_monai.datasets.layouts import open_dataset
from medunet_monai.io.write import write_labels, write_scan

_SAVE_UNTRAINED = """
import os, shutil, sys, torch
from nnunetv2.run.run_training import get_trainer_from_args
trainer = get_trainer_from_args(sys.argv[1], "2d", 0, device=torch.device("cpu"))
os.makedirs(trainer.preprocessed_dataset_folder, exist_ok=True)
open(trainer.preprocessed_dataset_folder + "/none.b2nd", "w").close()  # it looks for its storage format
trainer.initialize()
trainer.configure_rotation_dummyDA_mirroring_and_inital_patch_size()
trainer.save_checkpoint(trainer.output_folder + "/checkpoint_final.pth")
planned, trained = trainer.preprocessed_dataset_folder_base, trainer.output_folder_base
shutil.copy(planned + "/nnUNetPlans.json", trained + "/plans.json")
shutil.copy(planned + "/dataset.json", trained)
"""


class NnUNet:
    """`venv` has nnunetv2 installed. Its three folders are made under `root`, and kept for the next run."""

    def __init__(self, venv: Path, root: Path) -> None:
        self.bin, self.root = venv / "bin", root
        self.environment = os.environ | {f"nnUNet_{k}": str(root / k) for k in ("raw", "preprocessed", "results")}

    def plan(self, number: int, dataset_dir: Path) -> None:
        if any(self.root.glob(f"results/Dataset{number:03}_Set/*/dataset.json")):
            return
        raw, dataset = self.root / "raw" / f"Dataset{number:03}_Set", open_dataset(dataset_dir)
        for index, case in enumerate(dataset.cases):
            labelled = case.read()
            scan, ending = labelled.scan, ".nii.gz" if labelled.scan.calibrated else ".png"
            write_labels(labelled.labels[None], scan, raw / "labelsTr" / f"case{index}{ending}")
            image = raw / "imagesTr" / f"case{index}_0000{ending}"
            image.parent.mkdir(exist_ok=True)
            write_scan(scan, image) if scan.calibrated else Image.open(case.images[0]).save(image)
        description = {
            "channel_names": {str(index): "image" for index in range(len(scan.voxels))},
            "labels": {name: index for index, name in enumerate(dataset.class_names)},
            "numTraining": len(dataset.cases),
            "file_ending": ending,
        }
        (raw / "dataset.json").write_text(json.dumps(description))
        for command in (
            [self.bin / "nnUNetv2_plan_and_preprocess", "--no_pp", "-npfp", "2", "-d"],
            [self.bin / "python", "-c", _SAVE_UNTRAINED],
        ):
            subprocess.run([*command, str(number)], env=self.environment, check=True, stdout=subprocess.DEVNULL)

    def command(self, number: int, inputs: Path, output_dir: Path) -> list[object]:
        options = ["-d", number, "-c", "2d", "-f", 0, "-device", "cpu"]
        return [self.bin / "nnUNetv2_predict", "-i", inputs, "-o", output_dir, *options]

    def as_bundle(self, number: int) -> Path:
        """Its network, pixel size and patch, in our segmenter."""
        plans = read_json(self.root / "preprocessed" / f"Dataset{number:03}_Set" / "nnUNetPlans.json")
        planned, ours = plans["configurations"]["2d"], shipped_folder("mu_net")
        layers, patch = planned["architecture"]["arch_kwargs"], planned["patch_size"][::-1]
        plan = replace(
            load_plan(ours), spacing=planned["spacing"], window=patch, tile=patch, context_mm=(), single_piece=()
        )
        options = {
            "patch": patch,
            "filters": layers["features_per_stage"],
            "strides": [s[::-1] for s in layers["strides"]],
            "out_channels": plan.classes,
        }
        recipe = read_json(ours / "train.json") | {"network_def": {"_target_": "nnunet_baseline.Network", **options}}
        weights, root = Network(**options).state_dict(), self.root / "bundle"
        write_bundle(root, recipe=recipe, plan=plan, metadata=read_metadata(ours), weights=weights)
        return root


class Network(nn.Module):
    """MONAI's DynUNet is nnU-Net's network. Like nnU-Net, this pads each window to the patch size."""

    def __init__(
        self, *, patch: Sequence[int], filters: Sequence[int], strides: Sequence[Any], out_channels: int
    ) -> None:
        super().__init__()
        self.patch, self.unet = patch, DynUNet(2, 1, out_channels, [3] * len(strides), strides, strides[1:], filters)

    def forward(self, x: Tensor) -> Tensor:
        height, width = x.shape[2], x.shape[3]
        return self.unet(F.pad(x, [0, self.patch[1] - width, 0, self.patch[0] - height]))[:, :, :height, :width]
