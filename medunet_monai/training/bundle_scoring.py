"""Scoring a finished bundle on a labelled set."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ignite.engine import Engine, Events

from medunet_monai.bundle.card import scores_table
from medunet_monai.class_names import match_classes
from medunet_monai.datasets.classes import with_classes
from medunet_monai.datasets.layouts import open_dataset
from medunet_monai.datasets.split import split, test_cases
from medunet_monai.errors import DatasetError, OptionError
from medunet_monai.evaluation.scoring import write_scores
from medunet_monai.evaluation.summary import score_summary
from medunet_monai.io.labels.values import are_unnamed
from medunet_monai.plan import Plan
from medunet_monai.ranks import join_ranks
from medunet_monai.training.validator import Validator

logger = logging.getLogger(__name__)


class BundleScoring:
    """Chooses a fold's validation cases, the test cases or every case, and shows the table of their scores."""

    def __init__(
        self,
        *,
        dataset_dir: str | None,
        output_dir: str | None,
        fold: int | str | None,
        folds: int,
        plan: Plan,
        classes: Sequence[str] | None = None,
    ) -> None:
        if not dataset_dir:
            raise OptionError("Give the labelled set as --dataset_dir.")
        dataset, names = open_dataset(Path(dataset_dir), classes=classes), plan.class_names
        if not any(match_classes(dataset.class_names, names)):
            if len(dataset.class_names) != len(names) or not (dataset.unnamed or are_unnamed(names)):
                raise DatasetError(
                    f"{dataset_dir} labels {', '.join(dataset.class_names[1:])}, and the bundle segments "
                    f"{', '.join(names[1:])}. Say which is which with --classes."
                )
            dataset = replace(dataset, class_names=names)  # one side has only numbers to go by
        dataset = with_classes(dataset, names)
        if fold == "all":
            cases = list(dataset.cases)
        else:
            cases = ([] if fold == "test" else split(dataset, fold=fold, folds=folds)[1]) or list(test_cases(dataset))
        if not cases:
            raise DatasetError(f"{dataset_dir} has no test cases. Choose another fold.")
        self.rank, ranks = join_ranks()
        self.cases, self.class_names, self.output_dir = cases[self.rank :: ranks], names, output_dir

    def attach(self, engine: Engine) -> None:
        if self.rank == 0:
            engine.add_event_handler(Events.COMPLETED, self._report)

    def _report(self, validator: Validator) -> None:
        logger.info("%s", scores_table(score_summary(validator.rows, self.class_names), self.class_names))
        if self.output_dir:
            write_scores(validator.rows, Path(self.output_dir) / "scores.csv")
