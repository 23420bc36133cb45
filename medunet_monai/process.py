"""Settings for a whole process. Only our own commands make them: a library call leaves its caller's process alone."""

import ctypes
import io
import os
import platform
import sys

from medunet_monai.io.quiet import silence_file_libraries

INTERRUPTED = "Stopped. The same command goes on from here."
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def set_up_command() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a terminal may lack × or a file name's letters
            stream.reconfigure(errors="backslashreplace")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    silence_file_libraries()


def reuse_freed_memory() -> None:
    """Stop glibc from returning each training step's activations to the kernel, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        for threshold in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(threshold, 2**30)
