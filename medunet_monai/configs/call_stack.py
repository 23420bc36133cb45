"""The one place that looks among MONAI's frames, for what it does not pass to a config's components.

MONAI builds them from inside its parser's and its workflow's methods, so both are among their callers.
"""

import sys
from collections.abc import Iterable, Iterator
from copy import deepcopy
from pathlib import Path
from traceback import walk_stack, walk_tb
from types import FrameType
from typing import Any, TypeVar

from monai.bundle import ConfigParser, ConfigWorkflow

T = TypeVar("T")
_DEPLOY_OPERATOR = "MonaiBundleInferenceOperator"


def _owners(frames: Iterable[tuple[FrameType, int]]) -> Iterator[Any]:
    """The objects whose methods these frames run."""
    for frame, _ in frames:
        if frame.f_code.co_varnames[:1] == ("self",):
            yield frame.f_locals.get("self")


def caller(kind: type[T]) -> T | None:
    """The nearest object of this class among the callers."""
    return next((owner for owner in _owners(walk_stack(None)) if issubclass(type(owner), kind)), None)


def failed_in(error: BaseException) -> list[Any]:
    """The objects whose methods an error passed through, outermost first."""
    return list(_owners(walk_tb(error.__traceback__)))


def is_monai_command() -> bool:
    """Whether this process is `python -m monai.bundle`, and so ours to set up."""
    spec = getattr(sys.modules.get("__main__"), "__spec__", None)
    return getattr(spec, "name", None) == "monai.bundle.__main__"


def running_bundle_root() -> str | Path:
    """The bundle whose config is running. MONAI's other tools mean the working directory."""
    for owner in _owners(walk_stack(None)):
        if issubclass(type(owner), ConfigWorkflow):
            folder = owner.config_root_path.resolve()
            return str(folder.parent if folder.name == "configs" else folder)
        if any(kind.__name__ == _DEPLOY_OPERATOR for kind in type(owner).__mro__):
            return str(owner.bundle_path)
    return str(Path.cwd())


def running_config() -> dict[str, Any]:
    """The running config with its overlays and overrides, as plain data."""
    parser = caller(ConfigParser)
    assert parser is not None, "running_config is a config component"
    return deepcopy({key: value for key, value in parser.get().items() if key != "_meta_"})
