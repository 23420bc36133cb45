"""The Ignite handler that hands an evaluator's results to a batch's outputs."""

import logging
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from ignite.engine import Engine, Events
from tqdm import tqdm

from medunet_monai.errors import InputError, MedunetError
from medunet_monai.inference.segmenter import label_array
from medunet_monai.prediction.job import BatchOutput, BatchResult
from medunet_monai.preprocessing.transforms import SCAN
from medunet_monai.ranks import from_all_ranks, join_ranks

logger = logging.getLogger(__name__)


class _NoBatch:
    """MONAI's `check_properties` builds the evaluator without any folders, so only a run may miss them."""

    pending = ()


def open_outputs(*, input_path: Any, output_dir: Any, **options: Any) -> BatchOutput | _NoBatch:
    """This rank's view of a batch. No rank goes on, and so none writes, until all have planned their names."""
    if input_path in (None, "") or output_dir in (None, ""):
        return _NoBatch()
    rank, ranks = join_ranks()
    outputs = BatchOutput(input_path=input_path, output_dir=output_dir, rank=rank, world_size=ranks, **options)
    from_all_ranks(None)
    return outputs


class OutputWriter:
    """Writes each case while the next is being segmented. `result` holds the outcome, on rank 0."""

    def __init__(self, *, outputs: BatchOutput) -> None:
        self.outputs = outputs
        self.result: BatchResult | None = None
        self._writing: Future | None = None

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, self._start)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._hand_over)
        engine.add_event_handler(Events.COMPLETED, self._finish)

    def _start(self) -> None:
        if isinstance(self.outputs, _NoBatch):
            raise InputError("Give the scans as --dataset_dir, and a folder for the results as --output_dir.")
        count, interval = len(self.outputs.pending), 0.2 if sys.stderr.isatty() else 15
        quiet = count < 2 or join_ranks()[0] > 0 or not logger.isEnabledFor(logging.INFO)
        self._bar = tqdm(total=count, desc="Segmenting", unit="scan", mininterval=interval, disable=quiet)
        self._writer = ThreadPoolExecutor(1)

    def _hand_over(self, engine: Engine) -> None:
        item: dict = engine.state.output  # type: ignore[assignment]
        item.pop("image", None)  # the largest array, and of no more use
        self._wait()
        self._writing = self._writer.submit(self._write, item)
        engine.state.batch = engine.state.output = None

    def _wait(self) -> None:
        if self._writing:
            self._writing.result()

    def _write(self, item: dict[str, Any]) -> None:
        try:
            if "error" in item:
                raise InputError(item["error"])
            self.outputs.save(item["source"], item[SCAN], label_array(item), item.get("probabilities"))
        except MedunetError as error:
            self.outputs.fail(item["source"], str(error))
        self._bar.update()

    def _finish(self) -> None:
        self._wait()
        self._writer.shutdown()
        self._bar.close()
        _, *others = from_all_ranks(self.outputs.failures)
        if join_ranks()[0] > 0:
            return
        self.result = result = self.outputs.finish([line for lines in others for line in lines])
        for line in result.skipped[:10]:
            logger.info("Skipped %s", line)
        logger.info(
            "%d segmented, %d already done, %d refused, %d skipped; %d to look at first. See %s",
            *(result.done, result.already_done, len(result.failures), len(result.skipped), result.flagged),
            result.report,
        )

    def raise_failures(self) -> None:
        if self.result and self.result.failures:
            raise InputError("\n".join(self.result.failures))
