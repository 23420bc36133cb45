"""The node as a whole: it starts its parts, keeps them going, and stops them."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from threading import Event, Thread
from typing import Any, Self

from filelock import FileLock, Timeout

from medunet_monai.errors import OptionError, OutputError
from medunet_monai.inference.segmenter import Segmenter
from medunet_monai.io.atomic import make_folder
from medunet_monai.prediction.options import JobOptions
from medunet_monai.prediction.predictor import Predictor
from medunet_monai.service.history import History
from medunet_monai.service.options import MEGABYTE, NodeOptions
from medunet_monai.service.outbox import Outbox
from medunet_monai.service.receiver import Receiver
from medunet_monai.service.spool import Spool
from medunet_monai.service.watcher import Watcher
from medunet_monai.service.worker import RETRY_SECONDS, Worker, where_it_failed

STATE = ".node"
_POLL_SECONDS, _WATCH_SECONDS, _EXPIRY_SECONDS = 0.05, 0.25, 1.0
_BUSY_REPORT_SECONDS = 10.0
_ROOM_WANTED = 128 * MEGABYTE  # below this, pixels held for late images make way for new ones
logger = logging.getLogger(__name__)


class Node:
    """Serves, in threads of its own, from the start of a `with` block to its end. `port` is where it listens."""

    port: int

    def __init__(self, segmenter: Segmenter, output_dir: str | Path, **options: Any) -> None:
        self._segmenter, self._output_dir = segmenter, Path(output_dir).resolve()
        self._options = NodeOptions.checked(**options)
        if (watch := self._options.watch) and watch.resolve().is_relative_to(self._output_dir / STATE):
            raise OptionError(f"--watch {watch} is the node's own folder. Choose another.")
        if watch and watch.resolve() == self._output_dir:
            raise OptionError(f"--watch {watch} is the output folder, so results would pass for scans. Choose another.")
        self._stopping = Event()
        self._report_due: float | None = None
        self._expiry_due = 0.0

    def __enter__(self) -> Self:
        options, output_dir, folder = self._options, self._output_dir, self._output_dir / STATE
        with ExitStack() as started:
            started.enter_context(_claimed(folder))
            job = JobOptions(
                dicom_seg=options.dicom_seg or not options.rtstruct,
                rtstruct=options.rtstruct,
                columns=options.columns,
                series=options.series,
            )
            self._predictor = Predictor(self._segmenter, output_dir, job)
            self._spool = spool = Spool(folder, options, self._segmenter.plan.modalities)
            self._history = History(folder, output_dir, options)
            outbox = Outbox(folder, options.send, options) if options.send else None
            self._worker = Worker(
                self._predictor, spool=spool, history=self._history, outbox=outbox, output_dir=output_dir
            )
            self._report_due = 0.0  # a kill may have come between a result and its line in the table
            self._segmenter.warm_up()
            receiver = Receiver(spool, options)
            self.port = receiver.port
            self._repeat(self._work, _POLL_SECONDS, started)
            if outbox:
                self._repeat(outbox.send_due, _POLL_SECONDS, started)
            if options.watch:
                watcher = Watcher(options.watch, spool, folder=folder, output_dir=output_dir)
                self._repeat(watcher.look, _WATCH_SECONDS, started)
            started.callback(receiver.stop)
            started.callback(self._stopping.set)
            self._started = started.pop_all()
        logger.info(
            "Listening as %s on %s:%d, with %d series to do.", options.ae_title, options.host, self.port, len(spool)
        )
        return self

    def __exit__(self, *_: object) -> None:
        """Waits for the series and the send in hand. The rest is on disk for the next start."""
        self._started.close()
        if self._report_due is not None:
            self._write_report()
        logger.info("Stopped, with %d series to do.", len(self._spool))

    def _repeat(self, step: Callable[[Event], None], seconds: float, started: ExitStack) -> None:
        def loop() -> None:
            while not self._stopping.is_set():
                try:
                    step(self._stopping)
                    self._stopping.wait(seconds)
                except Exception as error:
                    logger.error("%s. The node goes on.", where_it_failed(error))
                    self._stopping.wait(RETRY_SECONDS)

        thread = Thread(target=loop, name=step.__qualname__, daemon=True)
        thread.start()
        started.callback(thread.join)
        started.callback(self._stopping.set)

    def _work(self, stopping: Event) -> None:
        if series := self._spool.next_due():
            self._worker.turn(series, stopping)
            self._report_due = self._report_due or time.monotonic()
        now = time.monotonic()
        # The table and the page cover every result, so they wait for a pause, though not for long.
        if self._report_due is not None and now >= self._report_due + (_BUSY_REPORT_SECONDS if series else 0):
            self._write_report()
        if now >= self._expiry_due:
            self._expiry_due = now + _EXPIRY_SECONDS
            self._history.expire(shortfall=_ROOM_WANTED - self._spool.room)

    def _write_report(self) -> None:
        try:
            self._predictor.write_report()
            self._report_due = None
        except OutputError as error:  # on Windows, most often because Excel has the table open
            logger.warning("%s", error)
            self._report_due = time.monotonic() + RETRY_SECONDS


def _claimed(folder: Path) -> Any:
    """The lock ends with the process, however that ends."""
    try:
        make_folder(folder)
        folder.chmod(0o700)
        return FileLock(folder / "lock", thread_local=False).acquire(blocking=False)
    except Timeout as error:
        raise OutputError(f"Another node is using {folder.parent}. Stop it, or choose another folder.") from error
    except OSError as error:
        raise OutputError(f"{folder.parent} cannot be written ({error.strerror}). Choose another folder.") from error
