"""nnU-Net 2D as a baseline, from its own environment: untrained for timings, or trained for a given time."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from common import SCRIPTS, measure

from medunet_monai.datasets.layouts import open_dataset
from medunet_monai.datasets.records import Case
from medunet_monai.datasets.split import split
from medunet_monai.evaluation.scoring import Score, score_case
from medunet_monai.io.read import read_scan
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

    def _write_set(self, cases: Sequence[Case], class_names: Sequence[str]) -> None:
        raw = self.root / "raw" / f"Dataset{_NUMBER:03}_Set"
        for index, case in enumerate(cases):
            labelled = case.read()
            write_labels(labelled.labels[None], labelled.scan, raw / "labelsTr" / f"case{index}.nii.gz")
            write_scan(labelled.scan, raw / "imagesTr" / f"case{index}_0000.nii.gz")
        description = {
            "channel_names": {"0": "MR"},
            "labels": {name: index for index, name in enumerate(class_names)},
            "numTraining": len(cases),
            "file_ending": ".nii.gz",
        }
        (raw / "dataset.json").write_text(json.dumps(description))

    def plan(self, dataset_dir: Path) -> None:
        """Saves untrained weights. The time of a prediction follows from the planned network, patch and spacing."""
        if any(self.root.glob("results/*/*/dataset.json")):
            return
        dataset = open_dataset(dataset_dir)
        self._write_set(dataset.cases, dataset.class_names)
        planning = [self.bin / "nnUNetv2_plan_and_preprocess", "--no_pp", "-npfp", "2", "-d"]
        for command in (planning, [self.bin / "python", "-c", _SAVE_UNTRAINED]):
            measure([*command, _NUMBER], environment=self.environment)

    def train_and_score(
        self, dataset_dir: Path, *, fold: int, minutes: float, batch_size: int
    ) -> tuple[list[Score], dict[str, Any]]:
        """The validation cases' scores, and facts about the run. Its pre-processing is not counted in the minutes."""
        dataset, inputs, outputs = open_dataset(dataset_dir), self.root / "inputs", self.root / "outputs"
        training, validation = split(dataset, fold=fold)
        if not (outputs / "facts.json").exists():
            self._write_set(training, dataset.class_names)
            for index, case in enumerate(validation):
                write_scan(case.read().scan, inputs / f"case{index}_0000.nii.gz")
            planning = [self.bin / "nnUNetv2_plan_and_preprocess", "-c", "2d", "-npfp", 1, "-np", 1, "-d", _NUMBER]
            running = [self.bin / "python", SCRIPTS / "nnunet_in_its_environment.py", _NUMBER, minutes, batch_size]
            measure(planning, environment=self.environment | {"nnUNet_n_proc_DA": "1"})
            # With no workers, it augments in its own process, as our trainer does.
            measure([*running, inputs, outputs], environment=self.environment | {"nnUNet_n_proc_DA": "0"})
        rows = []
        for index, case in enumerate(validation):
            found, reference = read_scan(outputs / f"case{index}.nii.gz"), case.read()
            assert np.allclose(found.affine, reference.scan.affine, atol=0.01)
            rows += score_case(found.voxels[0].astype(np.uint8), reference, dataset.class_names, case=case)
        facts = json.loads((outputs / "facts.json").read_text())
        return rows, facts | {"seconds_per_case": facts["seconds"] / len(validation)}

    def command(self, inputs: Path, output_dir: Path) -> list[object]:
        options = ["-d", _NUMBER, "-c", "2d", "-f", 0, "-device", "cpu"]
        return [self.bin / "nnUNetv2_predict", "-i", inputs, "-o", output_dir, *options]
