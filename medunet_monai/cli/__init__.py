"""The `medunet` command. It parses and prints; each command imports what it needs only when it runs."""

import argparse
import logging
import sys
from collections.abc import Sequence

import medunet_monai
from medunet_monai.cli import evaluation, prediction, service, sharing, training
from medunet_monai.errors import shortage, underlying_error
from medunet_monai.process import set_up_command, stopping_at_ctrl_c


def _parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(
        prog="medunet", description="Segment medical images with MU-Net and MEDU-Net+. Not a medical device."
    )
    root.add_argument("--version", action="version", version=medunet_monai.__version__)
    commands = root.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for group in (prediction, service, training, evaluation, sharing):
        group.add_commands(commands)
    return root


def main(arguments: Sequence[str] | None = None) -> None:
    options = vars(_parser().parse_args(arguments))
    command, settings = options.pop("command"), dict(options.pop("set", ()))
    set_up_command()
    logging.basicConfig(stream=sys.stdout, format="%(message)s")
    logging.getLogger("medunet_monai").setLevel(logging.INFO)
    if settings or not options.keys().isdisjoint(("trust", "overlays", "networks")):
        sys.path.append("")  # for the user's own classes, as `python -m monai.bundle` finds them; last, to hide nothing
    try:
        with stopping_at_ctrl_c():
            command(**options | settings)
    except Exception as error:
        if plain := underlying_error(error) or shortage(error):
            raise SystemExit(str(plain)) from None
        raise
