"""The Ignite engine that takes scans one by one, and goes on when one is refused."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from ignite.engine import Events
from ignite.metrics import Metric
from monai.data import Dataset
from monai.engines import Evaluator, default_metric_cmp_fn

from medunet_monai.configs.failures import is_news
from medunet_monai.datasets.records import Case
from medunet_monai.devices import choose_device
from medunet_monai.errors import InputError, underlying_error
from medunet_monai.inference.memory import refusing_when_memory_ends
from medunet_monai.inference.segmenter import Item, Segmenter
from medunet_monai.scan import Source


def attempt(step: Callable[[], Item], item: Item) -> Item:
    """The step's result, or the item with the reason for its refusal under "error"."""
    try:
        with refusing_when_memory_ends():
            return step()
    except Exception as error:
        if not isinstance(reason := underlying_error(error), InputError):
            raise
        return {**item, "error": str(reason)}


class ScanDataset(Dataset):
    """Pre-processes found inputs, labelled cases or MONAI's dictionaries."""

    def _transform(self, index: int) -> Item:
        entry = self.data[index]
        if isinstance(entry, Case):
            reference = entry.read()
            item = {"image": reference.scan, "case": entry, "reference": reference}
        else:
            item = {"image": entry, "source": entry} if isinstance(entry, Source) else dict(entry)
        return attempt(lambda: self.transform(item), item)


class ReadAhead:
    """Loads the next item while one is being segmented, and no more than that: scans can be large."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self.during_first_read: Callable[[], None] = lambda: None

    def __len__(self) -> int:
        return len(self.dataset)

    def __iter__(self) -> Iterator[Item]:
        with ThreadPoolExecutor(1) as reader:
            loading = [reader.submit(self.dataset.__getitem__, 0)]
            self.during_first_read()
            for following in range(1, len(self) + 1):
                if following < len(self):
                    loading.append(reader.submit(self.dataset.__getitem__, following))
                yield loading.pop(0).result()


class ScanEvaluator(Evaluator):
    """Each iteration's output is an item with either "pred" or "error"."""

    def __init__(
        self,
        *,
        device: str | torch.device,
        val_data_loader: ReadAhead,
        segmenter: Segmenter,
        val_handlers: Sequence[Any] = (),
        key_val_metric: dict[str, Metric] | None = None,
        additional_metrics: dict[str, Metric] | None = None,
        metric_cmp_fn: Callable[[float, float], bool] = default_metric_cmp_fn,
    ) -> None:
        super().__init__(
            choose_device(device),
            val_data_loader,
            key_val_metric=key_val_metric,
            additional_metrics=additional_metrics,
            metric_cmp_fn=metric_cmp_fn,
            val_handlers=val_handlers,
            decollate=False,
        )
        self.segmenter = segmenter
        self.logger.addFilter(is_news)
        val_data_loader.during_first_read = segmenter.warm_up

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        if self.state.epoch_length:
            super().run(global_epoch)
        else:  # with nothing left to do, there is still a report to write and other ranks to meet
            self.fire_event(Events.STARTED)
            self.fire_event(Events.COMPLETED)

    def _iteration(self, engine: Any, batchdata: Item) -> Item:
        return batchdata if "error" in batchdata else attempt(lambda: self.segmenter.segment(batchdata), batchdata)
