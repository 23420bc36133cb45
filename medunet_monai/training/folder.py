"""A run's output folder. No run writes over another, or over a bundle."""

import shutil
import time
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from medunet_monai.errors import OutputError
from medunet_monai.io.discovery import is_junk

PRIVATE = "training"  # per-patient tables, logs and resume state: never shared
_TRACKED = "config_2*_*.json"  # what MONAI's --tracking writes before a config starts


@dataclass(frozen=True)
class RunFolder:
    root: Path

    @property
    def private(self) -> Path:
        return self.root / PRIVATE

    @property
    def checkpoint(self) -> Path:
        return self.private / "checkpoint.pt"

    @property
    def cache(self) -> Path:
        return self.private / "cache"

    @property
    def scores(self) -> Path:
        return self.private / "scores.csv"

    @property
    def test_scores(self) -> Path:
        return self.private / "test_scores.csv"

    @property
    def cases(self) -> Path:
        return self.private / "cases.csv"

    @property
    def unfinished_mark(self) -> Path:
        return self.private / "unfinished"

    @property
    def finished(self) -> bool:
        return self.scores.exists() and not self.unfinished_mark.exists()

    def check_free(self) -> None:
        if self.unfinished_mark.exists() or not self.root.exists():
            return
        if not self.root.is_dir() or not all(is_junk(p) or p.match(_TRACKED) for p in self.root.iterdir()):
            raise OutputError(f"{self.root} already holds a finished run or other files. Choose another output_dir.")

    def claim(self) -> BaseFileLock:
        """Start or take over an unfinished run. The lock ends with the process, however that ends."""
        self.check_free()
        lock = FileLock(self.private / "lock", thread_local=False)
        try:
            self.private.mkdir(parents=True, exist_ok=True)
            lock.acquire(blocking=False)
            self.unfinished_mark.touch()
        except Timeout as error:
            raise OutputError(f"Another run is training in {self.root}. Choose another output_dir.") from error
        except OSError as error:
            raise OutputError(
                f"{self.root} cannot be written ({error.strerror}). Choose another output_dir."
            ) from error
        self.clear_cache()
        return lock

    def clear_cache(self) -> None:
        shutil.rmtree(self.cache, ignore_errors=True)

    def mark_finished(self) -> None:
        self.unfinished_mark.unlink()
        self.checkpoint.unlink(missing_ok=True)
        self.clear_cache()


def fresh_folder(name: str) -> Path:
    """A new folder under runs/, even for two runs that start in the same second."""
    stem = f"{name}_{time.strftime('%Y%m%d_%H%M%S')}"
    for attempt in count(1):
        path = Path("runs") / (stem if attempt == 1 else f"{stem}_{attempt}")
        try:
            path.mkdir(parents=True)
        except FileExistsError:
            continue
        except OSError as error:
            raise OutputError(f"{path} cannot be made ({error.strerror}). Give an output_dir.") from error
        break
    return path
