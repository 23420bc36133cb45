"""The images that have been acknowledged, on disk, and which series is due. It is all that a restart needs."""

import os
import shutil
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path
from secrets import token_hex
from threading import RLock
from typing import BinaryIO

from medunet_monai.io.atomic import make_folder, replace_file, sync_folder, write_bytes
from medunet_monai.service.admission import RefusedError, Status, admit, check_size, digest
from medunet_monai.service.options import MEGABYTE, NodeOptions

POINTER = ".pointer"  # in place of images: the path of a watched file that is a whole scan
_OPEN = ".open"  # lies beside a series' images until their sender has said goodbye
_LEAST_PAUSE_SECONDS = 3  # a shorter one, of a sender that is still connected, may be a busy computer's
_PATIENCE, _LEAST_PATIENCE_SECONDS = 6, 20


class Spool:
    """Images gather in `waiting/SERIES`. `take` moves them to `working/SERIES`, which only the worker touches."""

    def __init__(self, folder: Path, options: NodeOptions, modalities: Collection[str]) -> None:
        self._options, self._modalities = options, modalities
        self.max_image_bytes = options.max_image_mb * MEGABYTE
        self._arriving, self._waiting, self._working = (folder / name for name in ("arriving", "waiting", "working"))
        shutil.rmtree(self._arriving, ignore_errors=True)  # none of it was acknowledged
        for place in (self._arriving, self._waiting, self._working):
            make_folder(place)
        self._lock = RLock()
        self._taken: set[str] = set()
        self._due: dict[str, float] = {}  # by the monotonic clock
        self._heard: dict[str, float] = {}  # when a sender last gave data of a series
        for series in self._waiting.glob("[!.]*"):
            self._put_off(series.name, options.quiet_seconds)
            if (series / _OPEN).exists():
                self.interrupted([series.name])
        for series in self._working.glob("[!.]*"):  # behind the others, in case it was what ended the process
            self._due.setdefault(series.name, time.monotonic() + options.quiet_seconds * bool(self._due))

    def __len__(self) -> int:
        with self._lock:
            return len(self._due.keys() | self._taken)

    @property
    def room(self) -> float:
        """The bytes that images may still take. The reserve is for the results of those that are here."""
        return shutil.disk_usage(self._arriving).free - self._options.min_free_mb * MEGABYTE

    def store(self, write: Callable[[BinaryIO], object], size: int, *, by_sender: bool) -> str:
        """Keep the DICOM file that `write` writes, and return its series once it is safe on disk.

        Raises what `admit` does. An image `by_sender` leaves its series open until `completed`.
        """
        check_size(size, self.max_image_bytes)
        path = self._arriving / token_hex(8)
        try:
            if size > self.room:
                raise RefusedError(Status.OUT_OF_RESOURCES, "the node's disk is full")
            with path.open("wb") as file:
                write(file)
                file.flush()
                os.fsync(file.fileno())
            image = admit(path, modalities=self._modalities, max_bytes=self.max_image_bytes)
            with self._lock:
                folder = self._open(image.series)
                if by_sender:
                    (folder / _OPEN).touch()
                replace_file(path, folder / image.file_name)
                if by_sender:
                    self.still_arriving(image.series)
            return image.series
        except OSError as error:
            raise RefusedError(Status.OUT_OF_RESOURCES, f"the node cannot write: {error.strerror}") from error
        finally:
            with suppress(OSError):
                path.unlink()

    def point_to(self, scan: Path) -> None:
        """Queue a file that is a whole scan, where it lies."""
        with self._lock:
            write_bytes(self._open(f"file-{digest(str(scan))}") / POINTER, os.fsencode(scan))

    def _open(self, series: str) -> Path:
        if series not in self._due and series not in self._taken and len(self) >= self._options.max_series:
            raise RefusedError(Status.OUT_OF_RESOURCES, "the node's queue is full")
        make_folder(self._waiting / series)
        self._put_off(series, self._options.quiet_seconds)
        return self._waiting / series

    def _put_off(self, series: str, seconds: float) -> None:
        self._due[series] = time.monotonic() + seconds

    def still_arriving(self, series: str) -> None:
        """A large image on a slow line is no quiet."""
        with self._lock:
            if series in self._due:
                self._heard[series] = time.monotonic()
                self._put_off(series, max(self._options.quiet_seconds, _LEAST_PAUSE_SECONDS))

    def completed(self, names: Iterable[str]) -> None:
        for series in names:
            with self._lock, suppress(OSError):
                if series in self._heard:
                    self._due[series] = self._heard[series] + self._options.quiet_seconds
                (self._waiting / series / _OPEN).unlink()

    def interrupted(self, names: Iterable[str]) -> None:
        """Give a sender that was cut off the time to come back, so that the archive is spared a fragment's result."""
        with self._lock:
            for series in self._due.keys() & set(names):
                self._put_off(series, max(_PATIENCE * self._options.quiet_seconds, _LEAST_PATIENCE_SECONDS))

    def next_due(self) -> str | None:
        with self._lock:
            series = min(self._due, key=self._due.__getitem__, default=None)
            return series if series and self._due[series] <= time.monotonic() else None

    def take(self, series: str) -> Path:
        """The folder of all that has arrived of a series. Whatever arrives from now on waits for another turn."""
        waiting, working = self._waiting / series, self._working / series
        with self._lock:
            self._taken.add(series)
            del self._due[series]
            self._heard.pop(series, None)
            make_folder(working)
            if waiting.is_dir():
                for path in waiting.iterdir():
                    path.replace(working / path.name)
                sync_folder(working)
                waiting.rmdir()
        return working

    def put_back(self, series: str, seconds: float) -> None:
        with self._lock:
            self._taken.discard(series)
            self._due.setdefault(series, time.monotonic() + seconds)

    def finish(self, series: str) -> None:
        """Delete what is left of a taken series. The move comes first, since a kill must not leave a part of it."""
        rubbish = (self._working / series).replace(self._arriving / token_hex(8))
        sync_folder(self._working)
        shutil.rmtree(rubbish, ignore_errors=True)
        with self._lock:
            self._taken.discard(series)
