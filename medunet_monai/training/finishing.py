"""The end of a training run: its bundle, its closing table and, after the phantom, a demonstration."""

import csv
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from ignite.engine import Events

from medunet_monai.bundle.card import scores_table
from medunet_monai.bundle.layout import read_metadata
from medunet_monai.bundle.metadata import make_metadata
from medunet_monai.bundle.recipe import options_of_one_run
from medunet_monai.bundle.write import write_bundle
from medunet_monai.datasets.licences import strictest
from medunet_monai.datasets.phantom import phantom
from medunet_monai.evaluation.scoring import write_scores
from medunet_monai.evaluation.summary import score_summary
from medunet_monai.io.atomic import write_text
from medunet_monai.io.write import write_scan
from medunet_monai.prediction.launch import predict
from medunet_monai.store.locate import locate
from medunet_monai.tables import csv_original, csv_text
from medunet_monai.training.folder import RunFolder
from medunet_monai.training.network import definition_for
from medunet_monai.training.quantising import quantise
from medunet_monai.training.run import TrainingRun
from medunet_monai.training.schedule import Schedule
from medunet_monai.training.validation import Validation

_UNSEEN_PHANTOM = 1000
_CALIBRATION_WINDOWS = 12
# In seconds: comparing 8 bits with fp32 would be much of a run shorter than the first, and takes about the second.
_WORTH_COMPARING, _COMPARING = 240, 15
_UNLEARNED_DICE = 0.3
_FEWEST_STEPS = 100  # from random weights, where there is no validation to tell by
logger = logging.getLogger(__name__)


class BundleWriter:
    def __init__(self, *, run: TrainingRun, validation: Validation, schedule: Schedule) -> None:
        self.run, self.validation, self.schedule = run, validation, schedule
        if run.data.validation and (schedule.seconds or 0) > _WORTH_COMPARING + _COMPARING:
            schedule.seconds = (schedule.seconds or 0) - _COMPARING

    def attach(self, engine: Any) -> None:
        if self.run.rank == 0:
            engine.add_event_handler(Events.COMPLETED, self._finish)
        else:
            engine.add_event_handler(Events.COMPLETED, self._unmap_cache)

    def _unmap_cache(self, engine: Any) -> None:
        """Windows cannot delete a file that is still mapped."""
        engine.data_loader.stacks = []
        self.validation.validator.state.batch = None

    def _finish(self, engine: Any) -> None:
        run, rows, test_rows = self.run, self.validation.validator.rows, self.validation.test_rows
        names = run.plan.class_names
        recipe = {**run.config, "network_def": definition_for(run.config, run.plan)}
        parent = read_metadata(run.bundle_root) if run.starting_plan else None
        validation = score_summary(rows, names) | self._about_validation(parent) if rows else None
        test = score_summary(test_rows, names) if test_rows else None
        training = self._training(engine, parent) | {"warning": self._warning(engine.state.iteration, validation)}
        metadata = make_metadata(
            network_def=recipe["network_def"],
            plan=run.plan,
            data=self._data(parent),
            training=training,
            validation=validation,
            test=test,
        )
        self._write_private_tables()
        if not training["warning"]:
            compared = run.data.validation if self.schedule.elapsed > _WORTH_COMPARING else []
            windows = engine.data_loader.plain_windows(_CALIBRATION_WINDOWS)
            quantise(run.folder.root, self.validation.validator.segmenter, windows, compared)
        write_bundle(
            run.folder.root, recipe=recipe, plan=run.plan, metadata=metadata, weights=engine.network.state_dict()
        )
        self._unmap_cache(engine)
        run.folder.mark_finished()
        for title, scores in (("validation", validation), ("test", test)):
            if scores:
                logger.info("\nOn the %s cases:\n\n%s", title, scores_table(scores, names))
        if training["warning"]:
            logger.warning("%s", training["warning"])
        logger.info("The bundle is %s. Curves, logs and scores are in %s.", run.folder.root, run.folder.private)
        if run.on_phantom and run.ranks == 1:
            _demonstrate(run.folder.root, run.folder.private / "example", engine.state.device)
        run.close()

    def _write_private_tables(self) -> None:
        data, folder = self.run.data, self.run.folder
        parts = {"training": data.training, "validation": data.validation, "test": data.test}
        cases = [
            [case.name, case.patient, data.set_numbers[case.name], part, "model" if case.model_labelled else "given"]
            for part, members in parts.items()
            for case in members
        ]
        earlier = RunFolder(self.run.bundle_root).cases
        if self.run.starting_plan and earlier.is_file():  # an export must not name the starting weights' cases either
            with earlier.open(encoding="utf-8", newline="") as file:
                cases += [[*map(csv_original, row[:3]), "earlier", row[4]] for row in list(csv.reader(file))[1:]]
        write_text(folder.cases, csv_text(["case", "patient", "set", "part", "labels"], cases))
        if self.validation.test_rows:
            write_scores(self.validation.test_rows, folder.test_scores)
        write_scores(self.validation.validator.rows, folder.scores)

    def _about_validation(self, parent: dict[str, Any] | None) -> dict[str, Any]:
        run, (first_step, first_dice) = self.run, self.validation.history.dice[0]
        text = f"The split is {'the published one' if run.fold == 'published' else f'fold {run.fold} of {run.folds}'}."
        about: dict[str, Any] = {
            "split": text + (" The weights that it started from may have seen these patients." if parent else "")
        }
        if first_step == 0:
            about["dice_before"] = [first_dice.get(name) for name in run.plan.class_names[1:]]
        return about

    def _warning(self, steps: int, validation: dict[str, Any] | None) -> str | None:
        advice = "Train for longer, and check the labels if that does not help."
        if validation:
            scored = zip(self.run.plan.class_names[1:], validation["dice"], strict=True)
            if weak := [name for name, dice in scored if dice is not None and dice < _UNLEARNED_DICE]:
                listed = ", ".join(weak[:8]) + (f" and {len(weak) - 8} more" if weak[8:] else "")
                return (
                    f"This run was too short to have learned {listed}: Dice is under {_UNLEARNED_DICE} after "
                    f"{steps} steps. {advice}"
                )
        elif steps < _FEWEST_STEPS and not self.run.keeps_head:
            return f"This run was probably too short to have learned: it took {steps} steps. Train for longer."
        return None

    def _data(self, parent: dict[str, Any] | None) -> dict[str, Any]:
        """Weights keep the terms of all that they learned from: the sets, their start and their labeller."""
        keys = ("title", "licence", "credit", "limits")
        sets = [{key: getattr(dataset, key) for key in keys} for dataset in self.run.data.sets]
        labeller = self.run.config["label_with"]
        teachers = [one["data"] for one in (parent, labeller and read_metadata(locate(labeller))) if one]
        return {
            "title": _joined((one["title"] for one in sets), "; "),
            "licence": strictest(one["licence"] for one in (*sets, *teachers)),
            "credit": _joined(one["credit"] and one["credit"].rstrip(".") + "." for one in (*sets, *teachers)),
            "limits": _joined(one["limits"] for one in sets),
        }

    def _training(self, engine: Any, parent: dict[str, Any] | None) -> dict[str, Any]:
        run, device, cases = self.run, engine.state.device, self.run.data.training
        cores = torch.get_num_threads()
        hardware = (
            torch.cuda.get_device_name(device) if device.type == "cuda" else f"{cores} CPU core{'s' * (cores > 1)}"
        )
        return {
            "cases": len(cases),
            "patients": len({case.patient for case in cases}),
            "model_labelled_cases": sum(case.model_labelled for case in cases),
            "fold": run.fold,
            "seed": run.seed,
            "epochs": engine.state.epoch,
            "steps": engine.state.iteration,
            "batch_size": engine.data_loader.batch_size * run.ranks,
            "minutes": round(self.schedule.elapsed / 60, 1),
            "hardware": hardware if run.ranks == 1 else f"{run.ranks} × {hardware}",
            "started_from": parent and f"{parent['name']}, trained on {parent['data']['title']}",
            "options": options_of_one_run(run.config),
        }


def _joined(texts: Iterable[str | None], separator: str = " ") -> str | None:
    """Without repeats, nor any text that a longer one holds."""
    distinct = list(dict.fromkeys(filter(None, texts)))
    return separator.join(a for a in distinct if not any(a != b and a in b for b in distinct)) or None


def _demonstrate(root: Path, folder: Path, device: torch.device) -> None:
    logger.info("Segmenting a phantom that it has not seen.")
    scan = folder / "phantom.nii.gz"
    write_scan(phantom(_UNSEEN_PHANTOM).scan, scan)
    predict(scan, folder, root, trust=True, device=device, engine="torch")
