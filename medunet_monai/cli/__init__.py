"""The `medunet` command. It parses and prints; each command imports what it needs only when it runs."""

import argparse
import logging
import sys
from collections.abc import Sequence

import medunet_monai
from medunet_monai.cli import evaluation, prediction, sharing, training
from medunet_monai.errors import MedunetError


def _parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(
        prog="medunet", description="Segment medical images with MU-Net and MEDU-Net+. Not a medical device."
    )
    root.add_argument("--version", action="version", version=medunet_monai.__version__)
    commands = root.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for group in (prediction, training, evaluation, sharing):
        group.add_commands(commands)
    return root


def main(arguments: Sequence[str] | None = None) -> None:
    options = vars(_parser().parse_args(arguments))
    command, settings = options.pop("command"), dict(options.pop("set", ()))
    logging.basicConfig(stream=sys.stdout, format="%(message)s")
    logging.getLogger("medunet_monai").setLevel(logging.INFO)
    try:
        command(**options | settings)
    except MedunetError as error:
        raise SystemExit(str(error)) from None
    except KeyboardInterrupt:
        print("Stopped. The same command goes on from here.", file=sys.stderr)
        raise SystemExit(130) from None
