"""The end of a training run: its bundle, its closing table and, after the phantom, a demonstration."""

import logging
from pathlib import Path
from typing import Any

import torch
from ignite.engine import Engine, Events

from medunet_monai.bundle.card import scores_table
from medunet_monai.bundle.layout import read_metadata
from medunet_monai.bundle.metadata import make_metadata, score_summary
from medunet_monai.bundle.write import write_bundle
from medunet_monai.configs.opening import run_config
from medunet_monai.datasets.phantom import phantom
from medunet_monai.evaluation.scoring import write_scores
from medunet_monai.io.write import write_scan
from medunet_monai.training.run import TrainingRun
from medunet_monai.training.schedule import Schedule
from medunet_monai.training.starting import definition_for
from medunet_monai.training.validation import ScoreCollector

_UNSEEN_PHANTOM = 1000
_WITHOUT_CONDITIONS = ("cc0-1.0", "apache-2.0")
logger = logging.getLogger(__name__)


class BundleWriter:
    def __init__(self, *, run: TrainingRun, scores: ScoreCollector, schedule: Schedule) -> None:
        self.run, self.scores, self.schedule = run, scores, schedule

    def attach(self, engine: Engine) -> None:
        if self.run.rank == 0:
            engine.add_event_handler(Events.COMPLETED, self._finish)

    def _finish(self, engine: Any) -> None:
        run, rows = self.run, self.scores.rows
        recipe = {**run.config, "network_def": definition_for(run.config, run.plan)}
        parent = read_metadata(run.bundle_root) if run.config["finetune"] else None
        validation = score_summary(rows, run.plan.class_names) | {"split": self._split(parent)} if rows else None
        metadata = make_metadata(
            network_def=recipe["network_def"],
            plan=run.plan,
            data=self._data(parent),
            training=self._training(engine) | {"started_from": parent and _described(parent)},
            validation=validation,
        )
        write_scores(rows, run.folder.scores)
        write_bundle(
            run.folder.root, recipe=recipe, plan=run.plan, metadata=metadata, weights=engine.network.state_dict()
        )
        run.folder.mark_finished()
        if validation:
            logger.info("\nOn the validation cases:\n\n%s", scores_table(validation, run.plan.class_names))
        logger.info("The bundle is %s. Curves, logs and scores are in %s.", run.folder.root, run.folder.private)
        if run.on_phantom and run.ranks == 1:
            _demonstrate(run.folder.root, run.folder.private / "example", engine.state.device)
        run.close()

    def _split(self, parent: dict[str, Any] | None) -> str:
        fold = self.run.fold
        text = (
            "The split is the published one."
            if fold == "published"
            else f"The split is fold {fold} of {self.run.folds}."
        )
        return text + (" The weights that it started from may have seen these patients." if parent else "")

    def _data(self, parent: dict[str, Any] | None) -> dict[str, Any]:
        """Weights keep the terms of all that they learned from."""
        data = {key: getattr(self.run.dataset, key) for key in ("title", "licence", "credit", "limits")}
        if parent:
            licences = {data["licence"], parent["data"]["licence"]}
            binding = licences - {*_WITHOUT_CONDITIONS, None}
            if binding or None in licences:
                data["licence"] = binding.pop() if len(binding) == 1 else None
            data["credit"] = " ".join(dict.fromkeys(filter(None, (data["credit"], parent["data"]["credit"])))) or None
        return data

    def _training(self, engine: Any) -> dict[str, Any]:
        run, device = self.run, engine.state.device
        hardware = (
            torch.cuda.get_device_name(device) if device.type == "cuda" else f"{torch.get_num_threads()} CPU cores"
        )
        return {
            "cases": len(run.training_cases),
            "patients": len({case.patient for case in run.training_cases}),
            "fold": run.fold,
            "seed": run.seed,
            "epochs": engine.state.epoch,
            "steps": engine.state.iteration,
            "batch_size": engine.data_loader.batch_size * run.ranks,
            "minutes": round(self.schedule.elapsed / 60, 1),
            "hardware": hardware if run.ranks == 1 else f"{run.ranks} × {hardware}",
        }


def _described(metadata: dict[str, Any]) -> str:
    return f"{metadata['name']}, trained on {metadata['data']['title']}"


def _demonstrate(root: Path, folder: Path, device: torch.device) -> None:
    logger.info("Segmenting a phantom that it has not seen.")
    scan = folder / "phantom.nii.gz"
    write_scan(phantom(_UNSEEN_PHANTOM).scan, scan)
    run_config(
        root,
        "inference",
        trust=True,
        options={"dataset_dir": scan, "output_dir": folder, "device": device, "engine": "torch"},
    )
