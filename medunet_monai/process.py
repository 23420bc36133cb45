"""Settings for a whole process. Only our own commands make them: a library call leaves its caller's process alone."""

import ctypes
import io
import os
import platform
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from traceback import walk_stack
from types import FrameType

from medunet_monai.errors import shortage
from medunet_monai.io.quiet import silence_file_libraries

INTERRUPTED = "Stopped. The same command goes on from here."
_INTERRUPTED_STATUS = 130
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def set_up_command() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a terminal may lack × or a file name's letters
            stream.reconfigure(errors="backslashreplace")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    silence_file_libraries()
    threading.excepthook = _unless_a_shortage


def _unless_a_shortage(failure: threading.ExceptHookArgs) -> None:
    """The main thread meets a full disk too, and says so in a line."""
    if not shortage(failure.exc_value):
        threading.__excepthook__(failure)


@contextmanager
def stopping_at_ctrl_c() -> Iterator[None]:
    """Ends with one line. An import may turn an interrupt into any other error or a crash, so there it ends at once."""

    def interrupt(_: int, frame: FrameType | None) -> None:
        if any("importlib" in caller.f_code.co_filename for caller, _ in walk_stack(frame)):
            os.write(2, f"{INTERRUPTED}\n".encode())
            os._exit(_INTERRUPTED_STATUS)
        raise KeyboardInterrupt

    before = signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    except KeyboardInterrupt:
        sys.stderr.write(f"{INTERRUPTED}\n")
        raise SystemExit(_INTERRUPTED_STATUS) from None
    finally:
        signal.signal(signal.SIGINT, before)


def reuse_freed_memory() -> None:
    """Stop glibc from returning each training step's activations to the kernel, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        for threshold in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(threshold, 2**30)
