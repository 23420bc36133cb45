"""The Ignite engine that scores whole volumes on their own grids, segmented exactly as inference segments them."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np
import torch
from ignite.engine import Engine, Events
from monai.engines.utils import default_metric_cmp_fn

from medunet_monai.datasets.records import Case
from medunet_monai.evaluation.scoring import Score, score_case
from medunet_monai.evaluation.summary import class_means
from medunet_monai.inference.evaluator import ReadAhead, ScanDataset, ScanEvaluator
from medunet_monai.inference.segmenter import Item, Segmenter, label_array
from medunet_monai.ranks import from_all_ranks

logger = logging.getLogger(__name__)


def is_ours(part: object) -> bool:
    return type(part).__module__.startswith("medunet_monai.")


def mean_over_classes(rows: Sequence[Score], class_names: Sequence[str]) -> float:
    return fmean([dice for dice in class_means(rows, class_names).values() if dice is not None] or [0.0])


class MeanDice:
    """Puts the mean over classes of a `Validator`'s Dice into its `state.metrics`."""

    def attach(self, engine: Engine, name: str) -> None:
        def publish(validator: Validator) -> None:
            validator.state.metrics[name] = mean_over_classes(validator.rows, validator.segmenter.plan.class_names)

        engine.add_event_handler(Events.EPOCH_COMPLETED, publish)


class Validator(ScanEvaluator):
    """After a run, `rows` holds all ranks' scores. `surfaces` adds the slower distance measures.

    Metrics and handlers from elsewhere get what MONAI's evaluators give: a list of one dictionary, whose "pred" and
    "label" are one-hot.
    """

    def __init__(
        self,
        *,
        device: str | torch.device,
        val_data_loader: ReadAhead,
        segmenter: Segmenter,
        key_val_metric: Mapping[str, Any] | None = None,
        additional_metrics: Mapping[str, Any] | None = None,
        metric_cmp_fn: Callable = default_metric_cmp_fn,
        val_handlers: Sequence[Any] = (),
        surfaces: bool = False,
    ) -> None:
        super().__init__(device=device, val_data_loader=val_data_loader, segmenter=segmenter)
        self.surfaces, self.metric_cmp_fn = surfaces, metric_cmp_fn
        self.rows: list[Score] = []
        key_metric, standing = dict(key_val_metric or {}), {"val_mean_dice": MeanDice()}
        self.metrics = key_metric | dict(additional_metrics or {})
        self.metrics |= {name: metric for name, metric in standing.items() if name not in self.metrics}
        self.foreign_parts = [part for part in (*self.metrics.values(), *val_handlers) if not is_ours(part)]
        self.add_event_handler(Events.EPOCH_COMPLETED, self._gather)
        self._register_metrics(key_metric or self.metrics, self.metrics)
        self._register_handlers(val_handlers)

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        self.rows = []
        if self.state.epoch_length:
            super().run(global_epoch)
        else:  # this rank has no case, but the others wait for it
            for event in (Events.STARTED, Events.EPOCH_STARTED, Events.EPOCH_COMPLETED, Events.COMPLETED):
                self.fire_event(event)

    def _gather(self) -> None:
        self.rows = [row for rows in from_all_ranks(self.rows) for row in rows]

    def _iteration(self, engine: Any, batchdata: Item) -> list[Item]:  # type: ignore[override]
        item, names = super()._iteration(engine, batchdata), self.segmenter.plan.class_names
        reference = item["reference"]
        if "error" in item:
            logger.warning("%s is refused, and scored as an empty mask: %s", item["case"].name, item["error"])
        labels = np.zeros_like(reference.labels) if "error" in item else label_array(item)[0]
        self.rows += score_case(labels, reference, names, surfaces=self.surfaces, case=item["case"])
        if not self.foreign_parts:
            return []
        judged = ~np.isin(labels, list(reference.unknown_classes)) | (reference.labels > 0)
        labels = labels * judged * (True if reference.known is None else reference.known)
        dims = reference.scan.spatial_dims
        maps = {
            key: torch.from_numpy(np.equal.outer(np.arange(len(names)), array).view(np.uint8))
            for key, array in (("pred", labels), ("label", reference.labels))
        }
        maps["image"] = torch.from_numpy(reference.scan.voxels.astype(np.float32))
        self.state.batch = [{key: value[..., 0] if dims == 2 else value for key, value in maps.items()}]
        return self.state.batch

    def try_out(self, case: Case) -> None:
        """Segment and score one case, and give it to each metric. No handler hears of it."""
        self.state.output = self._iteration(self, ScanDataset([case], self.segmenter.prepare)[0])
        for metric in self.metrics.values():
            if hasattr(metric, "iteration_completed"):
                metric.reset()
                metric.iteration_completed(self)
        self.rows = []


def score_cases(cases: Iterable[Case], segmenter: Segmenter, *, surfaces: bool = False) -> list[Score]:
    """This rank's cases, scored with the other ranks'."""
    loader = ReadAhead(ScanDataset(list(cases), segmenter.prepare))
    validator = Validator(device="cpu", val_data_loader=loader, segmenter=segmenter, surfaces=surfaces)
    validator.run()
    return validator.rows
