"""A lock for objects that get pickled, or inherited by a forked process."""

import os
from threading import RLock
from typing import Any


class LockPerProcess:
    """A forked child gets a lock of its own: the thread that held the parent's does not exist there."""

    def __init__(self) -> None:
        self._locks: dict[int, Any] = {}

    def __enter__(self) -> None:
        self._locks.setdefault(os.getpid(), RLock()).acquire()

    def __exit__(self, *_: object) -> None:
        self._locks[os.getpid()].release()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return LockPerProcess, ()
