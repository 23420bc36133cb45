"""Going on working in a forked process, which inherits its parent's objects but none of its threads."""

import os
from threading import RLock
from typing import Any

import torch

_IMPORTED_BY = os.getpid()


def avoid_inherited_threads() -> None:
    """In a forked child, torch would wait for ever for its parent's threads. Its own data loader does this too."""
    if os.getpid() != _IMPORTED_BY and torch.get_num_threads() > 1:
        torch.set_num_threads(1)


class LockPerProcess:
    """A copy or a forked child gets a lock of its own: the thread that held the parent's does not exist there."""

    def __init__(self) -> None:
        self._locks: dict[int, Any] = {}

    def __enter__(self) -> None:
        self._locks.setdefault(os.getpid(), RLock()).acquire()

    def __exit__(self, *_: object) -> None:
        self._locks[os.getpid()].release()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return LockPerProcess, ()
