"""The commands that train."""

import argparse
from typing import Any

import medunet_monai
from medunet_monai.cli.options import BUNDLE_HELP, add_command, add_config_options, add_option


def _train(**options: Any) -> None:
    medunet_monai.train(**options)


def _crossval(**options: Any) -> None:
    if comparison := medunet_monai.crossval(**options):
        print(comparison.markdown())


def _training_options(parser: argparse.ArgumentParser) -> None:
    add_option(parser, "epochs", "passes over the training slices", type=int)
    add_option(parser, "max_minutes", "fit a run into this time", type=float)
    add_option(parser, "folds", "how many folds the patients are cut into (default: 5)", type=int)
    add_option(parser, "seed", "the random seed (default: 0)", type=int)
    add_option(parser, "batch_size", "windows in a step", type=int)
    add_option(parser, "finetune", "start from the bundle's weights, not from random ones", action="store_true")
    add_option(
        parser,
        "overlay",
        "a JSON file of config values, or a shipped one's name",
        action="append",
        dest="overlays",
        metavar="FILE",
    )
    add_config_options(parser)


def add_commands(commands: Any) -> None:
    parser = add_command(
        commands, _train, "train a bundle", dataset_dir="a labelled set", output_dir="for the new bundle"
    )
    add_option(parser, "bundle", f"whose recipe to follow: {BUNDLE_HELP}")
    add_option(parser, "fold", "the fold to validate on: a number from 0, published, or all for none")
    _training_options(parser)

    parser = add_command(
        commands,
        _crossval,
        "compare networks over folds",
        dataset_dir="a labelled set",
        output_dir="for the runs and the table",
    )
    add_option(
        parser,
        "networks",
        "bundles or overlays, such as mu_net medu_net unet (default: --bundle)",
        nargs="+",
        metavar="NETWORK",
    )
    add_option(parser, "bundle", f"whose recipe the overlays change: {BUNDLE_HELP}")
    add_option(parser, "fold", "run only this fold: a number from 0, or published", action="append")
    _training_options(parser)
