"""Trains nnU-Net 2D against the clock, and segments a folder. nnU-Net's own Python runs this.

python scripts/nnunet_in_its_environment.py DATASET_NUMBER MINUTES BATCH_SIZE INPUT_DIR OUTPUT_DIR
"""

import json
import sys
import time
from pathlib import Path

import torch
from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor
from nnunetv2.run.run_training import get_trainer_from_args

CPU = torch.device("cpu")


def main(dataset: str, minutes: str, batch_size: str, input_dir: str, output_dir: str) -> None:
    trainer = get_trainer_from_args(dataset, "2d", "all", device=CPU)
    trainer.initialize()
    trainer.batch_size = int(batch_size)
    trainer.on_train_start()
    trainer.network.train()
    began, steps = time.monotonic(), 0
    while (progress := (time.monotonic() - began) / (60 * float(minutes))) < 1:
        trainer.lr_scheduler.step(progress * trainer.num_epochs)  # the rate runs its whole course in the time
        trainer.train_step(next(trainer.dataloader_train))
        steps += 1
    trainer.on_train_end()

    predictor = nnUNetPredictor(use_mirroring=False, device=CPU, allow_tqdm=False)
    predictor.initialize_from_trained_model_folder(trainer.output_folder_base, ("all",))
    Path(output_dir).mkdir(exist_ok=True)
    began = time.monotonic()
    predictor.predict_from_files_sequential(input_dir, output_dir)
    facts = {"steps": steps, "seconds": time.monotonic() - began}
    facts["parameters"] = sum(tensor.numel() for tensor in trainer.network.parameters())
    (Path(output_dir) / "facts.json").write_text(json.dumps(facts))


if __name__ == "__main__":
    main(*sys.argv[1:])
