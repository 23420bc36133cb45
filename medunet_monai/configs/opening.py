"""Running a bundle's configs from Python, as `monai.bundle run` does from a shell."""

import os
from collections.abc import Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser
from monai.bundle.utils import merge_kv
from torch import nn

from medunet_monai.bundle.layout import read_json, read_overlay
from medunet_monai.configs.failures import plain_errors
from medunet_monai.configs.migration import migrated
from medunet_monai.configs.trust import read_untrusted
from medunet_monai.errors import OptionError
from medunet_monai.plan import Plan
from medunet_monai.store.locate import locate


def literal_path(path: Any) -> Any:
    """A path, or a list of paths, in a form that a config leaves as it is, and as text where that is possible.

    MONAI reads text that starts with $, @ or % as an instruction, and # as a way into an item.
    """
    if isinstance(path, list | tuple):
        return [literal_path(one) for one in path]
    if not path or not isinstance(path, str | os.PathLike):
        return path
    text = os.fspath(path)
    return Path(text) if "#" in text or text.startswith(("$", "@", "%")) or text in ("true", "false", "null") else text


def open_config(
    bundle: str | Path,
    name: str,
    *,
    trust: bool = False,
    overlays: Sequence[str | Path] = (),
    options: Mapping[str, Any] | None = None,
) -> ConfigParser:
    """A bundle's config with overlay files and then options applied, checked and initialised.

    Without `trust`, the bundle's own config may name no code. Overlays and options are the user's, and may.
    """
    root = locate(bundle)
    path = root / "configs" / f"{name}.json"
    config = migrated(read_json(path)) if trust else read_untrusted(path)
    if trust and isinstance(members := config.get("members"), dict):
        members["trust"] = True
    parser = ConfigParser(config)
    ours = {"bundle_root": literal_path(root)} | ({"trust": trust} if name == "train" or "trust" in config else {})
    for changes in (*map(read_overlay, overlays), ours, deepcopy(options or {})):
        for key, value in changes.items():
            try:
                merge_kv(parser, key, value)
            except (KeyError, ValueError, IndexError, TypeError) as error:
                advice = " Our transforms and handlers have names, such as augmentation::window." * ("::" in key)
                raise OptionError(f"There is no option {key}.{advice}") from error
    run_section(parser, "initialize")
    return parser


def run_section(parser: ConfigParser, section: str) -> None:
    with plain_errors():
        for index in range(len(parser.get(section, ()))):
            parser.get_parsed_content(f"{section}::{index}")


def run_config(bundle: str | Path, name: str, **settings: Any) -> ConfigParser:
    parser = open_config(bundle, name, **settings)
    run_section(parser, "run")
    return parser


def load_ensemble(bundles: Sequence[str | Path] | str, *, trust: bool = False) -> list[tuple[Plan, nn.Module]]:
    """The plan and network of each further bundle."""
    names = [bundles] if isinstance(bundles, str) else bundles
    parsers = [open_config(bundle, "inference", trust=trust) for bundle in names]
    return [(parser.get_parsed_content("plan"), parser.get_parsed_content("network")) for parser in parsers]
