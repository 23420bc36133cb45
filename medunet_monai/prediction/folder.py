"""An output folder: its lock, and every result in it."""

import logging
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout

from medunet_monai.errors import OutputError
from medunet_monai.io.atomic import PARTIAL_PREFIX, make_folder, remove_partials
from medunet_monai.prediction import staging
from medunet_monai.prediction.listing import FOLDER_RECORD, STAGING_PREFIX, Listing, RecordCache
from medunet_monai.prediction.result import Result, Stem

logger = logging.getLogger(__name__)

LOCK = ".medunet.lock"


class OutputFolder:
    """One object can serve job after job. It then parses only the records that have changed."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self._cache: RecordCache = {}
        self._listings: dict[Path, Listing] = {}
        self._nested: set[Path] = set()
        self._linked: set[Path] = set()
        self._locks: list[BaseFileLock] = []
        self._inode: int | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Other ranks get the place alone. Rank 0 holds the lock for them."""
        return vars(OutputFolder(self.path)) | {"_inode": self._inode}

    def open(self) -> None:
        """Wait for any other run, and complete what a killed one left."""
        try:
            make_folder(self.path)
            TemporaryFile(dir=self.path).close()
            self._inode = self.path.stat().st_ino
            self._lock(self.path)
        except OSError as error:
            raise OutputError(
                f"{self.path}: cannot be the output folder ({error.strerror}). Choose another."
            ) from error
        self.survey()

    def close(self) -> None:
        self._listings, self._linked = {}, set()
        while self._locks:
            self._locks.pop().release()

    def _lock(self, folder: Path) -> None:
        path = str((folder / LOCK).resolve())
        if any(lock.lock_file == path for lock in self._locks):
            return
        lock = FileLock(path, thread_local=False)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            logger.warning("Waiting for another run to finish with %s.", folder)
            lock.acquire()
        self._locks.append(lock)

    def survey(self) -> None:
        """List the folder and all below it. Without the lock, as in a dry run, nothing is changed."""
        self._listings, self._nested = {}, set()
        pending = [*self._linked, self.path]
        while pending:
            listing = self._settled(Listing(pending.pop(), self._cache))
            if listing.path != self.path and (FOLDER_RECORD in listing.names or listing.path.parent in self._nested):
                self._nested.add(listing.path)
            pending += (listing.path / name for name in reversed(listing.subfolders()))

    def candidates(self, mirrored: set[Path]) -> list[Result]:
        """The results that a job may take for its own, those in the folders that mirror its inputs first.

        Another output folder inside this one keeps its results to itself, unless the inputs lead there.
        """
        for folder in filter(Path.is_dir, mirrored - self._listings.keys()):
            self._linked.add(folder)  # the survey follows no links
            self._settled(Listing(folder, self._cache))
        others = (folder for folder in self._listings if folder not in mirrored and folder not in self._nested)
        return [result for folder in (*sorted(mirrored), *others) for result in self.listing(folder).results.values()]

    def _settled(self, listing: Listing) -> Listing:
        """An output folder inside this one has a lock of its own, and its run may be half-way through a result."""
        self._listings[listing.path] = listing
        if not self._locks:
            return listing
        if LOCK in listing.names and listing.path != self.path:
            self._lock(listing.path)
            listing = Listing(listing.path, self._cache)
        if staged := [name for name in listing.names if name.startswith(STAGING_PREFIX)]:
            for name in staged:
                staging.recover(Stem(listing.path, name.removeprefix(STAGING_PREFIX)))
            listing = Listing(listing.path, self._cache)
        if any(name.startswith(PARTIAL_PREFIX) for name in listing.names):
            remove_partials(listing.path)
        self._listings[listing.path] = listing
        return listing

    def listing(self, folder: Path) -> Listing:
        if folder not in self._listings:
            self._listings[folder] = Listing(folder, self._cache)
        return self._listings[folder]

    def results(self) -> list[Result]:
        """As of the last survey."""
        return [result for listing in self._listings.values() for result in listing.results.values()]

    def name_of(self, path: Path) -> str:
        return path.relative_to(self.path).as_posix()

    def check_in_place(self) -> None:
        """Writing on would start a second folder under the old name, and leave each with half of the results."""
        if not self.path.is_dir() or self.path.stat().st_ino != self._inode:
            raise OutputError(
                f"{self.path}: was moved, renamed or deleted during the run. "
                "Run again on the folder where it is now: its finished results are kept."
            )
