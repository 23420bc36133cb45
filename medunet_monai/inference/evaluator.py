"""The Ignite engine that takes scans one by one, and goes on when one is refused."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from ignite.engine import Events
from monai.data import Dataset
from monai.engines import Evaluator
from monai.inferers import Inferer
from torch import nn

from medunet_monai.datasets.records import Case
from medunet_monai.errors import InputError, underlying_error
from medunet_monai.hardware import choose_device
from medunet_monai.io.scan import Source
from medunet_monai.transforms.dictionary import SCAN

Item = dict[str, Any]


def _attempt(step: Callable[[], Item], item: Item) -> Item:
    """The step's result, or the item with the reason for its refusal under "error"."""
    try:
        return step()
    except Exception as error:
        reason = underlying_error(error)
        if isinstance(error, MemoryError) or isinstance(error.__cause__, MemoryError):
            reason = InputError("it does not fit in memory. Crop it, or use a larger machine.")
        if not isinstance(reason, InputError):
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
        return _attempt(lambda: self.transform(item), item)


class ReadAhead:
    """Loads the next item while one is being segmented, and no more than that: scans can be large."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset

    def __len__(self) -> int:
        return len(self.dataset)

    def __iter__(self) -> Iterator[Item]:
        with ThreadPoolExecutor(1) as reader:
            loading = [reader.submit(self.dataset.__getitem__, 0)]
            for following in range(1, len(self) + 1):
                if following < len(self):
                    loading.append(reader.submit(self.dataset.__getitem__, following))
                yield loading.pop(0).result()


def segment_item(
    item: Mapping[str, Any], inferer: Inferer, network: nn.Module, postprocessing: Callable | None, **options: Any
) -> Item:
    """A pre-processed item, with its label map under "pred"."""
    result = {**item, "pred": inferer(item["image"][None], network, **options)[0]}
    return postprocessing(result) if postprocessing else result


class ScanEvaluator(Evaluator):
    """Each iteration's output is an item with either "pred" or "error"."""

    def __init__(
        self,
        *,
        device: str | torch.device,
        val_data_loader: ReadAhead,
        network: nn.Module,
        inferer: Inferer,
        postprocessing: Callable | None = None,
        val_handlers: Sequence[Any] = (),
        probabilities: bool = False,
    ) -> None:
        super().__init__(choose_device(device), val_data_loader, val_handlers=val_handlers, decollate=False)
        self.network, self.inferer, self.postprocessing = network, inferer, postprocessing
        self.probabilities = probabilities

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        if self.state.epoch_length:
            super().run(global_epoch)
        else:  # with nothing left to do, there is still a report to write and other ranks to meet
            self.fire_event(Events.STARTED)
            self.fire_event(Events.COMPLETED)

    def _iteration(self, engine: Any, batchdata: Item) -> Item:
        return batchdata if "error" in batchdata else _attempt(lambda: self._segment(batchdata), batchdata)

    def _segment(self, item: Item) -> Item:
        options = {}
        if self.probabilities:
            plan = self.inferer.plan  # type: ignore[attr-defined]
            if len(item["image"]) != plan.channels:
                raise InputError("it has several frames, and probabilities are written for one. Split it first.")
            options["probabilities"] = np.zeros((plan.classes, *item[SCAN].voxels.shape[1:]), np.uint8, order="F")
        return segment_item(item, self.inferer, self.network, self.postprocessing, **options) | options


def label_array(item: Mapping[str, Any]) -> np.ndarray:
    """An item's labels as (frames, I, J, K)."""
    return item["pred"].numpy().reshape(-1, *item[SCAN].voxels.shape[1:])
