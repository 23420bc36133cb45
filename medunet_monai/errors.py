"""Errors that a user can act on. Each message is one line: what, why, and what to do."""

from importlib import import_module
from types import ModuleType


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


def underlying_error(error: BaseException | None) -> MedunetError | None:
    """Our error behind the RuntimeErrors in which MONAI wraps whatever a config item or a transform raises."""
    while error is not None and not isinstance(error, MedunetError):
        error = error.__cause__
    return error
