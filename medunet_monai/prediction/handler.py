"""The prediction job as a bundle's config runs it: opened on every rank, and fed by an Ignite evaluator."""

import logging
import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from ignite.engine import Engine, Events
from tqdm import tqdm

from medunet_monai.errors import InputError, MedunetError
from medunet_monai.inference.memory import refusing_when_memory_ends
from medunet_monai.inference.segmenter import Item
from medunet_monai.plan import Plan
from medunet_monai.prediction import page
from medunet_monai.prediction.folder import OutputFolder
from medunet_monai.prediction.job import PredictionJob
from medunet_monai.prediction.method import Method
from medunet_monai.prediction.options import JobOptions
from medunet_monai.prediction.outcomes import JobResult, log_result
from medunet_monai.prediction.predictor import hand_over
from medunet_monai.ranks import from_all_ranks, join_ranks

logger = logging.getLogger(__name__)


class NoJob:
    """MONAI's `check_properties` builds the evaluator without any folders, so only a run may miss them."""

    pending = ()


def open_outputs(
    *, input_path: Any, output_dir: Any, plan: Plan, provenance: dict[str, Any], **options: Any
) -> PredictionJob | NoJob:
    """Rank 0 locks the folder and plans the job. Each rank gets a copy, with its own share pending."""
    if input_path in (None, "") or output_dir in (None, ""):
        return NoJob()
    rank, ranks = join_ranks()
    opened: PredictionJob | MedunetError | None = None
    if rank == 0:
        try:
            method, folder = Method.of_bundle(provenance, plan), OutputFolder(output_dir)
            opened = PredictionJob(input_path, folder, method, JobOptions(**options), plan=plan)
        except MedunetError as error:
            opened = error
    shared = from_all_ranks(opened)[0]
    job = opened if rank == 0 else shared
    if isinstance(job, MedunetError):
        raise job
    assert job
    job.pending = job.pending[rank::ranks]
    return job


class OutputWriter:
    """Writes each case while the next is being segmented. `result` holds the outcome, on rank 0."""

    def __init__(self, *, outputs: PredictionJob) -> None:
        self.job = outputs
        self.result: JobResult | None = None
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future | None = None
        self._bar = tqdm(disable=True)

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, self._start)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._hand_over)
        engine.add_event_handler(Events.COMPLETED, self._finish)
        engine.add_event_handler(Events.EXCEPTION_RAISED, self._stop)

    def _start(self) -> None:
        if isinstance(self.job, NoJob):
            raise InputError("Give the scans as --dataset_dir, and a folder for the results as --output_dir.")
        count, interval = len(self.job.pending), 0.2 if sys.stderr.isatty() else 15
        quiet = count < 2 or join_ranks()[0] > 0 or not logger.isEnabledFor(logging.INFO)
        self._bar = tqdm(total=count, desc="Segmenting", unit="scan", mininterval=interval, disable=quiet)
        self._submit(page.template)

    def _hand_over(self, engine: Engine) -> None:
        item: Item = engine.state.output  # type: ignore[assignment]
        item.pop("image", None)  # the largest array, and of no more use
        self._submit(self._write, item)
        engine.state.batch = engine.state.output = None

    def _submit(self, work: Callable[..., object], *arguments: Any) -> None:
        self._wait()
        with refusing_when_memory_ends():  # a thread needs room for its stack
            self._writing = self._writer.submit(work, *arguments)

    def _wait(self) -> None:
        if self._writing:
            self._writing.result()

    def _write(self, item: Item) -> None:
        assert self.job.plan
        hand_over(self.job, item, self.job.plan)
        self._bar.update()

    def _finish(self) -> None:
        try:
            self._wait()
            self._bar.close()
            for outcomes in from_all_ranks(self.job.outcomes)[1:]:
                self.job.outcomes |= outcomes
            if join_ranks()[0] == 0:
                self.result = self.job.finish()
                log_result(self.result, dry_run=self.job.options.dry_run)
        finally:
            self.close()

    def _stop(self, _: Engine, error: BaseException) -> None:
        self.close()
        raise error

    def close(self) -> None:
        """Let the case that is being written finish, and free the folder for other runs."""
        self._writer.shutdown()
        self._bar.close()
        if isinstance(self.job, PredictionJob):
            self.job.folder.close()

    def raise_failures(self) -> None:
        if self.result and self.result.failures:
            raise InputError("\n".join(self.result.failures))
