"""Errors that a user can act on. Each message is one line: what, why, and what to do."""

import errno
import re
from importlib import import_module
from types import ModuleType

# How torch, the loader of shared libraries, and threads say it.
_NO_MEMORY = re.compile("allocate memory|out of memory|bad_alloc|failed to map segment|can't start new thread")


class MedunetError(Exception):
    """Commands print these without a traceback."""


class InputError(MedunetError):
    """A scan or picture is refused."""


class OutputError(MedunetError):
    """A result cannot be written."""


class DatasetError(MedunetError):
    """A labelled set is unfit for training or scoring. May list one problem per line."""


class BundleError(MedunetError):
    """A bundle, its plan or its weights cannot be used."""


class OptionError(MedunetError):
    """An option is unknown or has a bad value."""


class DivergedError(OptionError):
    """A training run's loss stopped being a number."""


class MissingExtraError(MedunetError):
    """An optional dependency is not installed."""


def import_extra(module: str, *, extra: str) -> ModuleType:
    """Import an optional dependency, or name the command that installs it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f'{error.name} is not installed. In the medunet_monai checkout, run: pip install ".[{extra}]"'
        ) from error


def first_line(error: BaseException) -> str:
    """What another library's error says at its root, short enough to quote."""
    while error.__cause__ is not None:
        error = error.__cause__
    lines = str(error).strip().splitlines()
    text = lines[0][:300].rstrip(" .") if lines else ""
    return text if " " in text else f"{type(error).__name__} {text}".strip()


def shortage(error: BaseException | None) -> MedunetError | None:
    """One line for a full disk or memory, however deep in other libraries' errors that is."""
    while error is not None:
        if isinstance(error, MemoryError) or _NO_MEMORY.search(str(error)):
            return MedunetError("The memory ran out. Use a smaller scan or batch_size, or a larger machine.")
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            return OutputError(f"{error.filename or 'The output'}: {error.strerror}. Free some space, and repeat this.")
        error = error.__cause__
    return None


def underlying_error(error: BaseException | None) -> MedunetError | None:
    """Our error behind the RuntimeErrors in which MONAI wraps whatever a config item or a transform raises."""
    while error is not None and not isinstance(error, MedunetError):
        error = error.__cause__
    return error
