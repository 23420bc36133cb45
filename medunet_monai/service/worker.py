"""Gives each due series its turn: the prediction job, then the outbox, and only then the deletion of its images."""

import logging
import os
import time
import traceback
from pathlib import Path
from threading import Event

from medunet_monai.errors import InputError, OutputError
from medunet_monai.io.atomic import remove_partials, write_text
from medunet_monai.prediction.predictor import Predictor
from medunet_monai.service.admission import of_same_series
from medunet_monai.service.history import History, image_names
from medunet_monai.service.outbox import Outbox
from medunet_monai.service.spool import POINTER, Spool
from medunet_monai.service.watcher import note_refusal

MOST_TRIES = 5
RETRY_SECONDS = 30.0
_TRIES = ".tries"  # counts the turns that began and never ended
_SENT_KINDS = ("dicom_seg", "rtstruct")
logger = logging.getLogger(__name__)


def where_it_failed(error: BaseException) -> str:
    """An unforeseen error for the log. Its own words stay out, since they can quote a header."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} in {Path(frame.filename).name}, line {frame.lineno}"


class Worker:
    def __init__(
        self, predictor: Predictor, *, spool: Spool, history: History, outbox: Outbox | None, output_dir: Path
    ) -> None:
        self._predictor, self._spool, self._history, self._outbox = predictor, spool, history, outbox
        self._output_dir = output_dir

    def turn(self, series: str, stopping: Event) -> None:
        """Each step can be repeated, so a kill at any point costs only time."""
        try:
            folder = self._spool.take(series)
            remove_partials(folder)
            tries = int((folder / _TRIES).read_text(encoding="ascii")) if (folder / _TRIES).exists() else 0
            if tries >= MOST_TRIES:
                self._set_aside(folder, f"the node has stopped {tries} times while working on it")
            else:
                write_text(folder / _TRIES, str(tries + 1))
                try:
                    self._work(folder, stopping)
                except (OSError, OutputError):
                    (folder / _TRIES).unlink()
                    raise
                except Exception as error:
                    self._set_aside(folder, f"it failed ({where_it_failed(error)})")
            self._spool.finish(series)
        except (OSError, OutputError) as error:
            cause = error if isinstance(error, OSError) else error.__cause__
            reason = getattr(cause, "strerror", None) or "its results cannot be written"
            logger.warning("%s waits: %s. Next try in %g s.", series, reason, RETRY_SECONDS)
            self._spool.put_back(series, RETRY_SECONDS)

    def _work(self, folder: Path, stopping: Event) -> None:
        if (folder / POINTER).exists():
            for problem in self._predict(Path(os.fsdecode((folder / POINTER).read_bytes())), folder.name, stopping)[1]:
                note_refusal(self._output_dir, problem)
            return
        if not (arrived := image_names(folder)):
            return
        self._history.restore(folder)
        earlier = of_same_series(self._history.segmented(folder.name), image_names(folder))
        if earlier <= image_names(folder):
            has_result, problems = self._predict(folder, folder.name, stopping)
            for problem in problems[:3]:
                logger.warning("Passed over: %s", problem.replace(f"{folder.parent}{os.sep}", ""))
            self._history.remember(folder, has_result=has_result)
        elif arrived <= earlier:
            logger.info("%s: %d images came again, and are in its result already.", folder.name, len(arrived))
        else:
            self._set_aside(folder, "it has a result, whose images are gone by now, and only a part has come")

    def _predict(self, scan: Path, name: str, stopping: Event) -> tuple[bool, list[str]]:
        """Whether there is a result, and the reasons why anything was passed over."""
        began = time.monotonic()
        try:
            job = self._predictor.add(scan)
            cases, problems = job.cases, [*job.failures, *job.skipped]
        except InputError as error:
            cases, problems = [], str(error).splitlines()
        if any(case.action == "not written" for case in cases):
            raise OutputError
        if problems and stopping.is_set():  # the signal may have ended the child process that decodes
            raise InterruptedError(0, "the node is stopping")
        results = [(case.action, case.result) for case in cases if case.result]
        for action, result in results:
            if self._outbox and result.status != "no_organs":
                for kind in _SENT_KINDS:
                    if kind in result.files:
                        self._outbox.add(result.files[kind])
            logger.info("%s: %s, status %s, in %.1f s.", name, action, result.status, time.monotonic() - began)
        return bool(results), problems

    def _set_aside(self, folder: Path, reason: str) -> None:
        if (folder / POINTER).exists():
            note_refusal(self._output_dir, f"{os.fsdecode((folder / POINTER).read_bytes())}: {reason}.")
            return
        place = self._history.set_aside(folder)
        logger.error("%s is set aside in %s: %s. Send the whole series again.", folder.name, place.parent, reason)
