"""Searching for a set's best settings within a time budget."""

import json
import logging
import shutil
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from ignite.engine import Engine, Events

from medunet_monai.bundle.write import readable_json
from medunet_monai.configs.failures import plain_errors
from medunet_monai.configs.opening import literal_path, open_config
from medunet_monai.errors import DivergedError, OptionError, OutputError, import_extra
from medunet_monai.figures.search import write_search
from medunet_monai.io.atomic import write_text
from medunet_monai.io.names import is_junk
from medunet_monai.tables import csv_text
from medunet_monai.training.settings import as_stored, changed_settings, settings_of
from medunet_monai.training.validator import mean_over_classes, score_cases

# Each config item's lowest and highest value, and whether it is searched on a log scale.
SPACE = {
    "learning_rate": (0.001, 0.04, True),
    "loss::lambda_gdl": (0.05, 0.9, False),
    "loss::alpha": (0.3, 0.85, False),
    "loss::gamma": (0.0, 3.0, False),
    "augmentation_strength": (0.2, 1.6, False),
}
_FINE_TUNING_RATES = (0.0002, 0.01, True)
_CHECKS = (1 / 3, 2 / 3)  # of a trial; one that is below the median there is stopped
_FIRST_TRIALS = 3  # run whole, and with the bundle's own or random settings
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Tuning:
    bundle: Path
    overlay: Path
    settings: dict[str, float]
    dice: float


def tune(
    dataset_dir: str | Path | Sequence[str | Path],
    output_dir: str | Path,
    bundle: str | Path = "mu_net",
    *,
    max_minutes: float,
    trial_minutes: float | None = None,
    overlays: Sequence[str | Path] = (),
    trust: bool = False,
    **options: Any,
) -> Tuning:
    """Train with other settings in turn, judged on the validation cases, and keep the best bundle.

    A trial takes `trial_minutes`, by default an eighth of the budget. The same call goes on after a kill, and one
    with more `max_minutes` searches further.
    """
    optuna, root = import_extra("optuna", extra="tune"), Path(output_dir)
    if not all(isinstance(one, int | float) and one > 0 for one in (max_minutes, trial_minutes or 1)):
        raise OptionError(f"max_minutes and trial_minutes must be above 0, not {max_minutes} and {trial_minutes}.")
    options |= {"dataset_dir": literal_path(dataset_dir), "test": False}
    opening = {"bundle": bundle, "name": "train", "trust": trust, "overlays": overlays}
    config = open_config(**opening, options=options).get()  # type: ignore[arg-type]
    if config["fold"] == "all":
        raise OptionError("Fold all holds nothing out, so no trial could be judged. Choose another fold.")
    with _claimed(root):
        storage = optuna.storages.JournalStorage(_journal(optuna, root / "search.log"))
        study = optuna.create_study(
            storage=storage,
            study_name="medunet",
            direction="maximize",
            pruner=optuna.pruners.MedianPruner(n_startup_trials=_FIRST_TRIALS),
            load_if_exists=True,
        )
        search = _Search(optuna, study, root, opening, options, _space(config, options))
        search.take_over(settings_of(config), trial_minutes, default_minutes=max_minutes / 8, seed=config["seed"])
        while not search.finished() or search.minutes_spent() + search.trial_minutes <= max_minutes:
            search.run_trial()
            if len(study.trials) >= 3 * _FIRST_TRIALS and not search.finished():
                raise OptionError("Every trial's loss stopped being a number. Check the data, and the optimiser.")
        return search.write_results()


def _journal(optuna: Any, path: Path) -> Any:
    """Optuna's own lock is a file that outlives a kill. The folder's lock already keeps others out."""
    journal = optuna.storages.journal
    lock = FileLock(path.with_suffix(".lock"))
    return journal.JournalFileBackend(str(path), lock_obj=lock)


def _claimed(root: Path) -> Any:
    if root.exists() and not (root / "search.log").exists() and not all(map(is_junk, root.iterdir())):
        raise OutputError(f"{root} already holds other files. Choose another output_dir.")
    try:
        root.mkdir(parents=True, exist_ok=True)
        return FileLock(root / ".lock").acquire(blocking=False)
    except Timeout as error:
        raise OutputError(f"Another search is running in {root}. Choose another output_dir.") from error


def _space(config: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, tuple[float, float, bool]]:
    """A setting that the user gave is not searched, nor are those of a loss that is not ours."""
    space = SPACE | ({"learning_rate": _FINE_TUNING_RATES} if config["finetune"] else {})
    our_loss = config["loss"].get("_target_") == "medunet_monai.GDLFocalLoss"
    return {key: span for key, span in space.items() if key not in options and (our_loss or "loss::" not in key)}


@dataclass
class _Search:
    optuna: Any
    study: Any
    root: Path
    opening: dict[str, Any]
    options: dict[str, Any]
    space: dict[str, tuple[float, float, bool]]
    trial_minutes: float = 0.0

    def take_over(
        self, settings: dict[str, Any], trial_minutes: float | None, *, default_minutes: float, seed: int
    ) -> None:
        """Begin the study, or go on with one that has the same settings. A trial that was killed counts for nothing."""
        stored = self.study.user_attrs
        self.trial_minutes = trial_minutes or stored.get("trial_minutes", default_minutes)
        settings = as_stored(settings | {"trial_minutes": self.trial_minutes})
        if self.finished() and (changed := changed_settings(stored["settings"], settings)):
            raise OptionError(f"{self.root} holds a search with other settings: {', '.join(changed)}.")
        self.study.set_user_attr("settings", settings)
        self.study.set_user_attr("trial_minutes", self.trial_minutes)
        for trial in self._trials("RUNNING"):
            self.study.tell(trial.number, state=self.optuna.trial.TrialState.FAIL)
        self.study.sampler = self.optuna.samplers.TPESampler(
            n_startup_trials=_FIRST_TRIALS + 1, seed=seed + len(self.study.trials)
        )

    def _trials(self, *states: str) -> list[Any]:
        return [trial for trial in self.study.trials if trial.state.name in states]

    def finished(self) -> list[Any]:
        return self._trials("COMPLETE")

    def minutes_spent(self) -> float:
        return sum(trial.user_attrs.get("minutes", 0) for trial in self.study.trials)

    def _folder(self, number: int) -> Path:
        return self.root / "trials" / str(number)

    def run_trial(self) -> None:
        """The first keeps the bundle's own settings, so the result is never worse than those."""
        began, is_first = time.monotonic(), not self._trials("COMPLETE", "PRUNED")
        trial, states = self.study.ask(), self.optuna.trial.TrialState
        spans = {} if is_first else self.space
        settings = {key: trial.suggest_float(key, low, high, log=log) for key, (low, high, log) in spans.items()}
        logger.info("\nTrial %d: %s", trial.number, json.dumps(_rounded(settings)) if settings else "as in the bundle")
        try:
            dice, state = self._train(trial, _rounded(settings)), states.COMPLETE
        except (self.optuna.TrialPruned, DivergedError):
            dice, state = None, states.PRUNED
            logger.info("Trial %d is behind the others, and stops here.", trial.number)
        trial.set_user_attr("minutes", (time.monotonic() - began) / 60)
        self.study.tell(trial, dice, state=state)
        best = self.study.best_trial.number if self.finished() else None
        for folder in (self.root / "trials").iterdir():
            if folder.name != str(best):
                shutil.rmtree(folder, ignore_errors=True)

    def _train(self, trial: Any, settings: dict[str, float]) -> float:
        options = self.options | settings | {"output_dir": literal_path(self._folder(trial.number))}
        options |= {"max_minutes": self.trial_minutes, "train::built_in::validation::time_share": 0}
        parser = open_config(**self.opening, options=options)
        with plain_errors():
            run = parser.get_parsed_content("training_run")
        try:
            with plain_errors():
                trainer, schedule, validator = map(
                    parser.get_parsed_content, ("train::trainer", "schedule", "validate::evaluator")
                )
            if not run.data.validation:
                raise OptionError("The set has no validation cases, so no trial could be judged. Choose a fold.")
            trial.set_user_attr("settings", {key: parser.get_parsed_content(key, default=None) for key in self.space})
            checks = list(_CHECKS)

            def check(_: Engine) -> None:
                if checks and checks[0] <= schedule.progress < 1:
                    rows = score_cases(run.data.validation, validator.segmenter)
                    trial.report(mean_over_classes(rows, run.plan.class_names), _CHECKS.index(checks.pop(0)))
                    if trial.should_prune():
                        raise self.optuna.TrialPruned

            trainer.add_event_handler(Events.ITERATION_COMPLETED, check)
            trainer.run()
            return mean_over_classes(validator.rows, run.plan.class_names)
        finally:
            run.close()

    def write_results(self) -> Tuning:
        best, trials = self.study.best_trial, self._trials("COMPLETE", "PRUNED")
        settings = {key: value for key, value in best.user_attrs["settings"].items() if value is not None}
        result = Tuning(self.root / "best", self.root / "best.json", settings, best.value)
        shutil.rmtree(result.bundle, ignore_errors=True)  # a copy: the trial's own folder stays
        shutil.copytree(self._folder(best.number), result.bundle)
        write_text(result.overlay, readable_json(settings))
        rows = [
            [trial.number, trial.state.name.lower(), trial.value, *map(trial.user_attrs["settings"].get, self.space)]
            for trial in trials
        ]
        write_text(self.root / "trials.csv", csv_text(["trial", "state", "dice", *self.space], rows))
        write_search(rows, self.space, self.root / "search.png")
        logger.info(
            "\nTrial %d of %d is the best, with Dice %.3f. Its bundle is %s, and its settings are the overlay %s.",
            *(best.number, len(trials), best.value, result.bundle, result.overlay),
        )
        return result


def _rounded(settings: Mapping[str, float]) -> dict[str, float]:
    return {key: float(f"{value:.3g}") for key, value in settings.items()}
