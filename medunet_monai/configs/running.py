"""What a config needs to know of its own run, and MONAI does not pass on: where it lies and what was overridden.

MONAI instantiates config items from inside its parser's and workflow's methods, so both are on the call stack.
"""

import inspect
import re
import sys
from copy import deepcopy
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar

from monai.bundle import ConfigParser, ConfigWorkflow

from medunet_monai.bundle.layout import TEMPLATES, read_json
from medunet_monai.bundle.recipe import references
from medunet_monai.errors import OptionError, underlying_error

T = TypeVar("T")
_ENTRY_POINTS = {"initialize", "run", "training", "finalize", "imports", "_meta_"}
_WORDS = {"true": True, "false": False, "null": None}


def _caller(kind: type[T]) -> T | None:
    frame = inspect.currentframe()
    while frame is not None:
        if "self" in frame.f_code.co_varnames and isinstance(caller := frame.f_locals.get("self"), kind):
            return caller
        frame = frame.f_back
    return None


def running_bundle_root() -> str:
    """The folder of the bundle whose config is running. MONAI's other tools mean the working directory."""
    workflow = _caller(ConfigWorkflow)
    folder = (workflow.config_root_path if workflow else Path()).resolve()
    return str(folder.parent if folder.name == "configs" else folder)


def running_config() -> dict[str, Any]:
    """The running config with its overlays and overrides, as plain data."""
    parser = _caller(ConfigParser)
    assert parser is not None, "running_config is a config component"
    return deepcopy({key: value for key, value in parser.get().items() if key != "_meta_"})


def check_command() -> None:
    """Refuse the mistakes that MONAI lets pass: an option that nothing reads, and `run train`."""
    if getattr(sys.modules["__main__"].__spec__, "name", None) == "monai.bundle.__main__":
        sys.excepthook = _print_briefly
    parser, workflow = _caller(ConfigParser), _caller(ConfigWorkflow)
    assert parser is not None, "check_command is a config component"
    config = parser.get()
    if workflow and workflow.run_id in ("train", "validate"):
        raise OptionError(f"`run {workflow.run_id}` only builds that section's parts. Use `run training`.")
    known = references(config) & set(config)
    chosen = {workflow.run_id, workflow.init_id, workflow.final_id} if workflow else set()
    # An overlay may replace the only part that reads an option. That is no mistake while the option is left alone.
    defaults = read_json(TEMPLATES / "train.json") if "experiment" in config else {}
    allowed = known | _ENTRY_POINTS | chosen | {key for key, value in defaults.items() if config.get(key) == value}
    for key, value in config.items():
        if key not in allowed and not key.startswith("_") and not _is_for_monai(key, value):
            close = get_close_matches(key, known, n=1)
            raise OptionError(f"There is no option {key}." + (f" Did you mean {close[0]}?" if close else ""))
    if _read_words(config):
        parser.parse(reset=True)


def _is_for_monai(key: str, value: Any) -> bool:
    """`network_def` is read from outside, and `--tracking` adds items of its own."""
    return key == "network_def" or (isinstance(value, str) and value.startswith("$")) or key in _TRACKING_KEYS


_TRACKING_KEYS = {"save_execute_config", "execute_config", "experiment_name", "run_name", "trainer", "validator"}


def _read_words(config: Any) -> bool:
    """The command line passes `false` on as text, which would count as true. Says whether any was found."""
    found = False
    for key, value in config.items() if isinstance(config, dict) else ():
        if isinstance(value, str) and value in _WORDS:
            config[key], found = _WORDS[value], True
        elif key != "_meta_":
            found |= _read_words(value)
    return found


def _print_briefly(kind: Any, error: BaseException, traceback: Any) -> None:
    if ours := explain(error):
        sys.stderr.write(f"{ours}\n")
    else:
        sys.__excepthook__(kind, error, traceback)


def explain(error: BaseException) -> Exception | None:
    """Our own error behind one of MONAI's, or a component's complaint about its arguments."""
    if ours := underlying_error(error):
        return ours
    name, cause = re.match(r"Failed to instantiate component '(.+?)'", str(error)), error.__cause__
    if name and isinstance(cause, ValueError | TypeError):
        return OptionError(f"{name[1]} cannot be built from the config: {cause}")
    return None
