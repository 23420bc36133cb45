"""Writes that leave the whole file or nothing, and that outlast a power cut once they return."""

import errno
import os
import secrets
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path

from medunet_monai.errors import OutputError

PARTIAL_PREFIX = ".partial-"
_NAME_TAIL = 50  # characters of the final name in a partial one, which stays under 255 bytes
# Windows cannot replace an open file. Virus scanners and indexers hold one for a moment, and viewers for good.
_WAITS_FOR_READERS = (0.05, 0.2, 0.75) if sys.platform == "win32" else ()


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a hidden sibling with the same extension, and move it into place once it is safely on disk.

    Each call has a sibling of its own. An OutputError has the OSError as its cause.
    """
    partial = path.with_name(f"{PARTIAL_PREFIX}{secrets.token_hex(4)}-{path.name[-_NAME_TAIL:]}")
    try:
        make_folder(path.parent)
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        replace_file(partial, path)
    except OSError as error:
        advice = "Close it if it is open, and check rights." if isinstance(error, PermissionError) else "Check space."
        raise OutputError(f"{path}: cannot be written ({error.strerror or error}). {advice}") from error
    finally:
        with suppress(OSError):
            partial.unlink()


def write_bytes(path: Path, content: bytes) -> None:
    with atomic_path(path) as partial:
        partial.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


def replace_file(source: Path, target: Path) -> None:
    """Move a file over another, durably."""
    for seconds in _WAITS_FOR_READERS:
        try:
            source.replace(target)
            break
        except PermissionError:
            time.sleep(seconds)
    else:
        source.replace(target)
    sync_folder(target.parent)


def make_folder(folder: Path) -> None:
    """Make a folder and its parents, durably. `Path.mkdir` recurses, and fails at a depth of 1,000."""
    if folder.is_dir():
        return
    for missing in reversed([folder, *takewhile(lambda parent: not parent.exists(), folder.parents)]):
        missing.mkdir(exist_ok=True)
        sync_folder(missing.parent)


def sync_folder(folder: Path) -> None:
    """Put a folder's list of names on disk, where the system has a way to ask for that."""
    if sys.platform == "win32":
        return
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.EACCES):  # network shares, and write-only folders
            raise


def remove_partials(folder: Path) -> None:
    """Remove what killed writes left in a folder. Call it only while nothing else writes there."""
    for path in folder.glob(f"{PARTIAL_PREFIX}*"):
        with suppress(OSError):
            path.unlink()
