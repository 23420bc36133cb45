"""nnU-Net 2D as a baseline: a model folder for its own command.

The weights are untrained. nnU-Net plans its network, patch and spacing from the data, and its time follows from those.
"""

import json
from pathlib import Path

from common import measure

from medunet_monai.datasets.layouts import open_dataset
from medunet_monai.io.write import write_labels, write_scan

_NUMBER = 1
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
        self.environment = {f"nnUNet_{kind}": str(root / kind) for kind in ("raw", "preprocessed", "results")}

    def plan(self, dataset_dir: Path) -> None:
        if any(self.root.glob("results/*/*/dataset.json")):
            return
        raw, dataset = self.root / "raw" / f"Dataset{_NUMBER:03}_Set", open_dataset(dataset_dir)
        for index, case in enumerate(dataset.cases):
            labelled = case.read()
            write_labels(labelled.labels[None], labelled.scan, raw / "labelsTr" / f"case{index}.nii.gz")
            write_scan(labelled.scan, raw / "imagesTr" / f"case{index}_0000.nii.gz")
        description = {
            "channel_names": {"0": "MR"},
            "labels": {name: index for index, name in enumerate(dataset.class_names)},
            "numTraining": len(dataset.cases),
            "file_ending": ".nii.gz",
        }
        (raw / "dataset.json").write_text(json.dumps(description))
        planning = [self.bin / "nnUNetv2_plan_and_preprocess", "--no_pp", "-npfp", "2", "-d"]
        for command in (planning, [self.bin / "python", "-c", _SAVE_UNTRAINED]):
            measure([*command, _NUMBER], environment=self.environment)

    def command(self, inputs: Path, output_dir: Path) -> list[object]:
        options = ["-d", _NUMBER, "-c", "2d", "-f", 0, "-device", "cpu"]
        return [self.bin / "nnUNetv2_predict", "-i", inputs, "-o", output_dir, *options]
