"""When a run is scored: once on trial, now and then while it learns, and at its end."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
from ignite.engine import Engine, Events

from medunet_monai.datasets.records import Case, LabelledScan
from medunet_monai.errors import OptionError
from medunet_monai.evaluation.scoring import Score
from medunet_monai.evaluation.summary import class_means
from medunet_monai.io.weights import half_precision
from medunet_monai.plan import Plan
from medunet_monai.preprocessing.planes import best_axes
from medunet_monai.ranks import from_all_ranks
from medunet_monai.training.monitor import History
from medunet_monai.training.run import TrainingRun
from medunet_monai.training.schedule import Occasionally, Schedule
from medunet_monai.training.validator import Validator, score_cases

_TRIAL_SLICES = 2
logger = logging.getLogger(__name__)


class Validation:
    """Validates every `interval` epochs or, without one, as often as `time_share` of the run allows.

    Metrics and handlers from elsewhere count in epochs, so with any of those the interval is 1. Validation never picks
    the weights. The last one scores them as they will be stored: rank 0's, in half precision.
    """

    def __init__(
        self,
        *,
        run: TrainingRun,
        validator: Validator,
        history: History,
        schedule: Schedule,
        interval: int | None = None,
        time_share: float = 0.05,
    ) -> None:
        if interval is not None and (type(interval) is not int or interval < 1):
            raise OptionError(f"val_interval must be a whole number of epochs from 1, not {interval!r}.")
        if validator.foreign_parts and not run.data.validation:
            name = type(validator.foreign_parts[0]).__name__
            raise OptionError(f"{name} needs validation cases, and this run holds none out. Choose a fold.")
        self.run, self.validator, self.history, self.schedule = run, validator, history, schedule
        self.interval = interval or (1 if validator.foreign_parts else None)
        self.chore = Occasionally(time_share)
        self.test_rows: list[Score] = []

    def attach(self, engine: Engine) -> None:
        for part in self.validator.foreign_parts:
            if hasattr(part, "set_trainer"):  # a config cannot give it the trainer, which refers to it in turn
                part.set_trainer(engine)
        engine.add_event_handler(Events.EPOCH_STARTED(once=1), self._before)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._when_due)
        engine.add_event_handler(Events.COMPLETED, self._at_the_end)

    def try_out(self) -> None:
        case = (self.run.data.validation or self.run.data.training)[0]
        self.validator.try_out(_slab_of(case, self.run.plan))

    def _before(self) -> None:
        """What fine-tuning starts from."""
        if self.run.keeps_head and self.run.data.validation:
            with self.chore:
                rows = score_cases(self.run.own(self.run.data.validation), self.validator.segmenter)
            self._note(0, rows)
            self._reserve_time()
            dice = self.history.dice[0][1]
            logger.info("Dice before fine-tuning: %s.", ", ".join(f"{name} {d:.3f}" for name, d in dice.items()))

    def _when_due(self, engine: Engine) -> None:
        if self.interval:
            due = engine.state.epoch % self.interval == 0 and self.schedule.progress < 1
        else:
            due = bool(self.chore.share) and 0.05 < self.schedule.progress < 0.95 and self.chore.due()
        if due and self.run.data.validation:
            with self.chore:
                self.validator.run(engine.state.epoch)
            self._note(engine.state.iteration, self.validator.rows)
            self._reserve_time()

    def _reserve_time(self) -> None:
        self.schedule.reserve = 2 * self.chore.cost + 3  # the last validation also measures distances

    def _at_the_end(self, engine: Engine) -> None:
        segmenter, data = self.validator.segmenter, self.run.data
        segmenter.network.load_state_dict(from_all_ranks(half_precision(segmenter.network.state_dict()))[0])
        self.validator.surfaces = True
        if data.validation:
            self.validator.run(engine.state.epoch)
            self._note(engine.state.iteration, self.validator.rows)
        if data.test and self.run.scores_test_cases:
            self.test_rows = score_cases(self.run.own(data.test), segmenter, surfaces=True)

    def _note(self, step: int, rows: list[Score]) -> None:
        means = class_means(rows, self.run.plan.class_names)
        self.history.dice.append((step, {name: dice for name, dice in means.items() if dice is not None}))


def _slab_of(case: Case, plan: Plan) -> Case:
    """Its middle slices, which cost next to nothing to segment."""
    whole = case.read()
    axis = best_axes(whole.scan, plan).order[0]
    start = max(0, (whole.labels.shape[axis] - _TRIAL_SLICES) // 2)
    part: tuple[Any, ...] = (..., slice(start, start + _TRIAL_SLICES), *[slice(None)] * (2 - axis))
    scan = replace(whole.scan, voxels=np.array(whole.scan.voxels[part]))
    return replace(case, read=lambda: LabelledScan(scan=scan, labels=np.array(whole.labels[part])))
