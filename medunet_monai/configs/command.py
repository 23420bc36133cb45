"""A config's first step. It brings an older config up to date, and refuses the mistakes that MONAI lets pass."""

import gc
import sys
from difflib import get_close_matches
from itertools import pairwise
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser, ConfigWorkflow

from medunet_monai.bundle.recipe import references, template
from medunet_monai.configs.call_stack import caller, is_monai_command
from medunet_monai.configs.failures import explain
from medunet_monai.configs.migration import kind_of, migrated
from medunet_monai.configs.opening import literal_path
from medunet_monai.errors import OptionError
from medunet_monai.process import INTERRUPTED, reuse_freed_memory, set_up_command

_ENTRY_POINTS = {"initialize", "run", "training", "finalize", "imports", "_meta_", "network_def"}
_ADDED_BY_TRACKING = {"save_execute_config", "execute_config", "experiment_name", "run_name", "trainer", "validator"}
_WORDS = {"true": True, "false": False, "null": None}
_FOLDERS = ("dataset_dir", "output_dir")


def check_command() -> None:
    parser, workflow = caller(ConfigParser), caller(ConfigWorkflow)
    assert parser is not None, "check_command is a config component"
    if workflow is None or workflow.parser is not parser:  # such as an ensemble's member
        _check_options(parser.get(), set())
        if _read_words(parser.get()):
            parser.parse(reset=True)
        return
    config = migrated(parser.get())
    if is_monai_command():
        sys.excepthook = _print_briefly
        set_up_command()
        gc.freeze()  # what the imports made is no garbage, and takes long to search
        if kind_of(config) == "train":
            reuse_freed_memory()
        config |= _folders_as_typed(sys.argv)
    if workflow.run_id in ("train", "validate"):
        raise OptionError(f"`run {workflow.run_id}` only builds that section's parts. Use `run training`.")
    _check_options(config, {workflow.run_id, workflow.init_id, workflow.final_id})
    _read_words(config)
    parser.set(config)
    parser.parse(reset=True)


def _check_options(config: dict[str, Any], chosen: set[str]) -> None:
    """An option that nothing reads is a mistake, unless it is left alone: an overlay may replace what read it."""
    defaults, known = template(kind_of(config)), references(config) & set(config)
    if kind_of(config) == "evaluate":
        defaults = template("inference") | defaults
    for key, value in config.items():
        is_expression = isinstance(value, str) and value.startswith("$")
        if key in known | chosen | _ENTRY_POINTS | _ADDED_BY_TRACKING or key.startswith("_") or is_expression:
            continue
        if key not in defaults or (value != defaults[key] and not _is_recipe(key, config)):
            close = get_close_matches(key, known - {key}, n=1)
            problem = f"Nothing in this config reads {key}." if key in defaults else f"There is no option {key}."
            raise OptionError(problem + (f" Did you mean {close[0]}?" if close and key not in defaults else ""))
    text = repr(config)
    for section, names in (("augmentation", config.get("augmentation")), *_sections(config)):
        standard = ConfigParser(defaults).get(section, {})
        for name in names if isinstance(names, dict) else ():
            if name not in standard and f"@{section}::{name}" not in text and f"@{section}#{name}" not in text:
                raise OptionError(f"Nothing reads {section}::{name}. List it, as @{section}::{name}, or take it out.")


def _sections(config: dict[str, Any]) -> list[tuple[str, Any]]:
    return [(name, config.get(name)) for name in ("train", "validate")]


def _is_recipe(key: str, config: dict[str, Any]) -> bool:
    """A stored recipe's value for a transform that it does not list."""
    return key == "augmentation" or (key.endswith("_prob") and "augmentation" in config)


def _read_words(config: Any) -> bool:
    """The command line passes `false` on as text, which would count as true. Says whether any was found."""
    found = False
    for key, value in config.items() if isinstance(config, dict) else ():
        if isinstance(value, str) and value in _WORDS:
            config[key], found = _WORDS[value], True
        elif key != "_meta_":
            found |= _read_words(value)
    return found


def _folders_as_typed(arguments: list[str]) -> dict[str, Any]:
    """MONAI's command line reads `2024` as a number, `a,b` as two words, and `a#b` as `a`."""
    words = [part for word in arguments for part in (word.split("=", 1) if word.startswith("--") else [word])]
    typed = {flag[2:].replace("-", "_"): text for flag, text in pairwise(words) if flag.startswith("--")}
    return {
        key: literal_path(text)
        for key, text in typed.items()
        if key in _FOLDERS and (Path(text).exists() or not text.startswith(("[", "$", "@", "%", "--")))
    }


def _print_briefly(kind: Any, error: BaseException, traceback: Any) -> None:
    if message := INTERRUPTED if isinstance(error, KeyboardInterrupt) else explain(error):
        sys.stderr.write(f"{message}\n")
    else:
        sys.__excepthook__(kind, error, traceback)
