"""Running a bundle's configs from Python, as `monai.bundle run` does from a shell."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser
from monai.bundle.utils import merge_kv
from torch import nn

from medunet_monai.bundle.layout import read_json, read_overlay
from medunet_monai.configs.running import explain
from medunet_monai.configs.trust import read_untrusted
from medunet_monai.errors import OptionError
from medunet_monai.plan import Plan
from medunet_monai.store.locate import locate


@contextmanager
def plain_errors() -> Iterator[None]:
    """Raise our own error in place of the RuntimeError that MONAI wraps around it."""
    try:
        yield
    except RuntimeError as error:
        if ours := explain(error):
            raise ours from ours.__cause__
        raise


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
    config = (read_json if trust else read_untrusted)(root / "configs" / f"{name}.json")
    if trust and isinstance(members := config.get("members"), dict):
        members["trust"] = True
    parser = ConfigParser(config)
    # As a Path, since MONAI reads text that starts with $, @ or % as an instruction.
    for changes in (*map(read_overlay, overlays), {"bundle_root": root}, deepcopy(options or {})):
        for key, value in changes.items():
            try:
                merge_kv(parser, key, value)
            except (KeyError, ValueError, IndexError, TypeError) as error:
                raise OptionError(f"There is no option {key}.") from error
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
