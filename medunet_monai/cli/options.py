"""What the commands' parsers share."""

import argparse
import json
from collections.abc import Callable
from typing import Any

Command = Callable[..., None]
BUNDLE_HELP = "mu_net (default), medu_net, a bundle's folder or zip, or hf://owner/name"


def _setting(text: str) -> tuple[str, Any]:
    key, separator, value = text.partition("=")
    if not separator:
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    try:
        return key, json.loads(value)
    except ValueError:
        return key, value


def add_option(parser: argparse.ArgumentParser, name: str, help: str, **settings: Any) -> None:
    """Both --max_minutes, as MONAI spells it, and --max-minutes."""
    parser.add_argument(*dict.fromkeys((f"--{name}", f"--{name.replace('_', '-')}")), help=help, **settings)


def add_command(commands: Any, run: Command, help: str, **positionals: str) -> argparse.ArgumentParser:
    # Options that are not given are not passed on, so their defaults stand in the configs alone.
    parser = commands.add_parser(
        run.__name__.strip("_"), help=help, description=help, argument_default=argparse.SUPPRESS, allow_abbrev=False
    )
    parser.set_defaults(command=run)
    for name, text in positionals.items():
        parser.add_argument(name, metavar=name.upper(), help=text)
    return parser


def add_config_options(parser: argparse.ArgumentParser) -> None:
    add_option(parser, "device", "cpu, cuda or cuda:N (default: CUDA where there is one)")
    add_option(
        parser, "precision", "fp32 turns mixed precision off; int8 is for inference", choices=("auto", "fp32", "int8")
    )
    add_option(parser, "trust", "run the code that the bundle's configs name", action="store_true")
    add_option(
        parser,
        "set",
        "override a config value, as in loss::gamma=1",
        action="append",
        type=_setting,
        metavar="KEY=VALUE",
    )
