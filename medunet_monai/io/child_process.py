"""Runs ITK and the image codecs in child processes: on damaged data their C code can abort, hang or flood stderr.

Pixels travel through pipes, so a kill leaves none behind.
"""

import atexit
import json
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from medunet_monai.errors import InputError

START_SECONDS = 300.0
DECODE_SECONDS = 20.0  # and one more for each million voxels


class DecodeError(Exception):
    """A decoder failed on a file, crashed on it or ran out of time."""


class _Worker:
    """One child for the life of this process, replaced if it dies. Threads take turns."""

    def __init__(self, library: str) -> None:
        self.library = library
        self.forget()
        atexit.register(self.stop)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.forget)

    def forget(self) -> None:
        self.lock = threading.Lock()
        self.process: Any = None

    def stop(self) -> None:
        process, self.process = self.process, None
        if process is not None:
            process.kill()
            process.wait()
            process.stdout.close()
            with suppress(OSError):
                process.stdin.close()

    def ask(self, request: dict[str, Any], voxels: int, content: bytes = b"") -> tuple[dict[str, Any], np.ndarray]:
        request = {**request, "voxels": voxels, "content_bytes": len(content)}
        with self.lock:
            if self.process is None or self.process.poll() is not None:
                self._start()
            with self._deadline(DECODE_SECONDS + voxels / 1e6):
                self.process.stdin.write(json.dumps(request).encode() + b"\n" + content)
                self.process.stdin.flush()
                reply = json.loads(self.process.stdout.readline() or "null")
                if reply is None:
                    raise DecodeError("the decoder crashed or ran out of time")
                values = np.empty(voxels if "dtype" in reply else 0, reply.get("dtype"))
                if self.process.stdout.readinto(values) != values.nbytes:
                    raise DecodeError("the decoder stopped part of the way")
        if "error" in reply:
            raise DecodeError(reply["error"])
        return reply, values

    def _start(self) -> None:
        self.stop()
        threads = dict.fromkeys(("ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS", "OPENBLAS_NUM_THREADS"), "1")
        self.process = subprocess.Popen(
            [sys.executable, "-P", str(Path(__file__).with_name("child_worker.py")), self.library],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | threads,
        )
        with self._deadline(START_SECONDS):
            if not self.process.stdout.readline():
                raise InputError(
                    f"{self.library}, which decodes this input, does not start. Install it again with pip."
                )

    @contextmanager
    def _deadline(self, seconds: float) -> Iterator[None]:
        """Kill the child if it takes too long, or if the exchange breaks off and leaves the pipes out of step."""
        timer = threading.Timer(seconds, self.process.kill)
        timer.daemon = True
        timer.start()
        try:
            yield
        except BaseException:
            self.stop()
            raise
        finally:
            timer.cancel()


_itk, _codecs = _Worker("itk-io"), _Worker("imagecodecs")


def describe(reader: str, path: Path) -> dict[str, Any]:
    """Size, components, bytes, kind, spacing, origin and directions (LPS), from the ImageIO class named `reader`."""
    return _itk.ask({"reader": reader, "path": str(path.absolute())}, 0)[0]


def decode(reader: str, path: Path, *, voxels: int) -> np.ndarray:
    """The file's values, flat and in stored order. Fails unless there are exactly `voxels` of them."""
    return _itk.ask({"reader": reader, "path": str(path.absolute())}, voxels)[1]


def decompress(codec: str, frame: bytes, shape: tuple[int, int], dtype: np.dtype) -> np.ndarray:
    """The flat values of one compressed DICOM frame. Fails unless it has that shape and fits `dtype`."""
    return _codecs.ask({"codec": codec, "shape": shape, "dtype": dtype.str}, shape[0] * shape[1], frame)[1]
