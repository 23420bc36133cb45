"""Takes in what appears in a folder. The files there are the user's, and are only ever read."""

import logging
import os
import shutil
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from threading import Event

from medunet_monai.errors import OutputError
from medunet_monai.io.atomic import write_text
from medunet_monai.io.dicom.headers import NotAScanError
from medunet_monai.io.names import FORMATS, PAIR_IMAGES, image_extension, is_junk
from medunet_monai.io.refusals import one_line
from medunet_monai.scan import Format
from medunet_monai.service.admission import RefusedError, Status, digest
from medunet_monai.service.spool import Spool

REFUSALS = "watch_refusals.txt"
_FULL_SECONDS = 2
_SHARE_OF_THE_TIME = 0.1  # that listing a large folder may take
logger = logging.getLogger(__name__)


def note_refusal(output_dir: Path, line: str) -> None:
    """A file's name may be a patient's, so it is told in the output folder and not in the log."""
    with (output_dir / REFUSALS).open("a", encoding="utf-8") as file:
        file.write(one_line(line) + "\n")
    logger.warning("Passed over a watched file. %s says which, and why.", output_dir / REFUSALS)


class Watcher:
    """Looks by listing, which works on network shares too. A file is taken once two looks find it the same."""

    def __init__(self, watched: Path, spool: Spool, *, folder: Path, output_dir: Path) -> None:
        self._watched, self._spool, self._output_dir = watched.resolve(), spool, output_dir.resolve()
        self._record = folder / "watched"
        self._taken = set(self._record.read_text(encoding="ascii").split()) if self._record.exists() else set()
        self._seen: set[str] = set()
        self._next_look, self._is_held_up = 0.0, False

    def look(self, stopping: Event) -> None:
        if (began := time.monotonic()) < self._next_look:
            return
        found = dict(self._stamped_files())
        self._next_look = began + (time.monotonic() - began) / _SHARE_OF_THE_TIME
        taken, held_up = self._taken & found.keys(), None
        for stamp in sorted((found.keys() & self._seen) - taken, key=found.__getitem__):
            if stopping.is_set():
                break
            try:
                self._take(found[stamp])
                taken.add(stamp)
            except (RefusedError, OSError, OutputError) as error:  # for now: the file stays, and is tried again
                held_up = error
                if isinstance(error, RefusedError):  # the disk or the queue is full, for the other files too
                    self._next_look = time.monotonic() + _FULL_SECONDS
                    break
        if held_up and not self._is_held_up:
            reason = held_up.strerror if isinstance(held_up, OSError) else held_up
            logger.warning("Watched files are waiting: %s.", reason)
        self._seen, self._is_held_up = set(found), bool(held_up)
        if taken != self._taken:
            self._taken = taken
            write_text(self._record, "\n".join(taken))

    def _stamped_files(self) -> Iterator[tuple[str, Path]]:
        """A stamp changes with the file, or with its other half, such as scan.raw beside scan.mhd."""
        folders = [self._watched]
        while folders:
            together = defaultdict(list)
            with suppress(OSError):
                for entry in list(os.scandir(folders.pop())):
                    if is_junk(Path(entry.name)) or (path := Path(entry)) == self._output_dir:
                        continue
                    with suppress(OSError):
                        if entry.is_dir(follow_symlinks=False):
                            folders.append(path)
                        elif entry.is_file():
                            key = Path(entry.name.removesuffix(".gz")).stem if _may_be_half(path) else entry.name
                            together[key].append((path, entry.stat().st_size, entry.stat().st_mtime_ns))
            for files in together.values():
                changes = sorted(file[1:] for file in files)
                yield from ((digest(str(path), changes), path) for path, *_ in files)

    def _take(self, path: Path) -> None:
        with path.open("rb") as source:
            kind = Format.DICOM if source.read(132)[128:] == b"DICM" else FORMATS.get(image_extension(path))
            source.seek(0)
            if path.suffix.lower() == ".zip" or kind not in (None, Format.DICOM):
                if image_extension(path) not in PAIR_IMAGES:  # its header stands for both
                    self._spool.point_to(path)
            elif kind or not path.suffix[1:].isalpha():
                try:
                    self._spool.store(
                        lambda file: shutil.copyfileobj(source, file), path.stat().st_size, by_sender=False
                    )
                except (RefusedError, NotAScanError) as error:
                    if isinstance(error, RefusedError) and error.status is Status.OUT_OF_RESOURCES:
                        raise
                    note_refusal(self._output_dir, f"{path}: {error}.")


def _may_be_half(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith((".hdr", ".img", ".mhd", ".nhdr", ".raw", ".zraw"))
