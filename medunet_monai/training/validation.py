"""Scoring whole validation volumes on their own grids."""

import logging
from collections.abc import Sequence

import numpy as np
from ignite.engine import Engine, Events

from medunet_monai.evaluation.scoring import Score, score_case
from medunet_monai.inference.evaluator import ScanEvaluator
from medunet_monai.inference.segmenter import label_array
from medunet_monai.io.weights import half_precision
from medunet_monai.ranks import from_all_ranks
from medunet_monai.training.monitor import History
from medunet_monai.training.schedule import Occasionally, Schedule

logger = logging.getLogger(__name__)


class ScoreCollector:
    """Gathers an evaluator's scores from all ranks into `rows`. `surfaces` adds the slower distance measures."""

    def __init__(self, *, class_names: Sequence[str], surfaces: bool = False) -> None:
        self.class_names, self.surfaces = class_names, surfaces
        self.rows: list[Score] = []

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, self._start)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._score)
        engine.add_event_handler(Events.COMPLETED, self._gather)

    def _start(self) -> None:
        self.rows = []

    def _score(self, engine: Engine) -> None:
        item: dict = engine.state.output  # type: ignore[assignment]
        if "error" in item:
            logger.warning("%s is refused, and scored as an empty mask: %s", item["case"].name, item["error"])
        labels = np.zeros_like(item["reference"].labels) if "error" in item else label_array(item)[0]
        self.rows += score_case(labels, item["reference"], self.class_names, surfaces=self.surfaces, case=item["case"])

    def _gather(self) -> None:
        self.rows = [row for rows in from_all_ranks(self.rows) for row in rows]


def mean_of(rows: Sequence[Score], measure: str = "dice") -> float | None:
    values = [value for row in rows if not np.isnan(value := getattr(row, measure))]
    return float(np.mean(values)) if values else None


class Validation:
    """Validates at the ends of epochs, as often as `time_share` of the run allows. It never picks the weights.

    The last validation scores the weights as they will be stored: rank 0's, in half precision.
    """

    def __init__(
        self,
        *,
        validator: ScanEvaluator,
        scores: ScoreCollector,
        history: History,
        schedule: Schedule,
        time_share: float = 0.05,
    ) -> None:
        self.validator, self.scores, self.history, self.schedule = validator, scores, history, schedule
        self.chore = Occasionally(time_share)

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._when_due)
        engine.add_event_handler(Events.COMPLETED, self._at_the_end)

    def _when_due(self, engine: Engine) -> None:
        if self.chore.share and 0.05 < self.schedule.progress < 0.95 and self.chore.due():
            with self.chore:
                self._validate(engine)
            self.schedule.reserve = 2 * self.chore.cost + 3  # the last one also measures distances

    def _at_the_end(self, engine: Engine) -> None:
        network = self.validator.segmenter.network
        network.load_state_dict(from_all_ranks(half_precision(network.state_dict()))[0])
        self.scores.surfaces = True
        self._validate(engine)

    def _validate(self, engine: Engine) -> None:
        self.validator.run()
        if rows := self.scores.rows:
            dice = {name: mean_of([r for r in rows if r.class_name == name]) for name in self.scores.class_names[1:]}
            self.history.dice.append((engine.state.iteration, {name: d for name, d in dice.items() if d is not None}))
