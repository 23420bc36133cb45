"""Scoring a finished bundle on a labelled set."""

import logging
from pathlib import Path

from ignite.engine import Engine, Events

from medunet_monai.bundle.card import scores_table
from medunet_monai.bundle.metadata import score_summary
from medunet_monai.datasets.layouts import open_dataset
from medunet_monai.datasets.split import split
from medunet_monai.errors import DatasetError, OptionError
from medunet_monai.evaluation.scoring import write_scores
from medunet_monai.plan import Plan
from medunet_monai.ranks import join_ranks
from medunet_monai.training.validation import ScoreCollector

logger = logging.getLogger(__name__)


class BundleScoring(ScoreCollector):
    """Scores a fold's validation cases, or with fold "all" every case, and shows the table."""

    def __init__(
        self, *, dataset_dir: str | None, output_dir: str | None, fold: int | str | None, folds: int, plan: Plan
    ) -> None:
        super().__init__(class_names=plan.class_names, surfaces=True)
        if not dataset_dir:
            raise OptionError("Give the labelled set as --dataset_dir.")
        dataset = open_dataset(Path(dataset_dir))
        if len(dataset.class_names) != plan.classes:
            raise DatasetError(f"{dataset_dir} has {len(dataset.class_names)} classes, and the bundle {plan.classes}.")
        everything, held_out = split(dataset, fold=fold, folds=folds)
        self.rank, ranks = join_ranks()
        self.cases, self.output_dir = (held_out or everything)[self.rank :: ranks], output_dir

    def attach(self, engine: Engine) -> None:
        super().attach(engine)
        if self.rank == 0:
            engine.add_event_handler(Events.COMPLETED, self._report)

    def _report(self) -> None:
        logger.info("%s", scores_table(score_summary(self.rows, self.class_names), self.class_names))
        if self.output_dir:
            write_scores(self.rows, Path(self.output_dir) / "scores.csv")
