"""The commands that train."""

import argparse
import logging
from collections.abc import Sequence
from typing import Any

import medunet_monai
from medunet_monai.cli.options import BUNDLE_HELP, add_command, add_config_options, add_option
from medunet_monai.errors import import_extra
from medunet_monai.process import reuse_freed_memory
from medunet_monai.startup import import_monai_for_command


def _prepare_process() -> None:
    import_monai_for_command()
    reuse_freed_memory()


def _train(dataset_dir: list[str], **options: Any) -> None:
    _prepare_process()
    medunet_monai.train(dataset_dir[0] if len(dataset_dir) == 1 else dataset_dir, **options)


def _tune(dataset_dir: list[str], **options: Any) -> None:
    _prepare_process()
    import_extra("optuna", extra="tune").logging.set_verbosity(logging.ERROR)
    medunet_monai.tune(dataset_dir[0] if len(dataset_dir) == 1 else dataset_dir, **options)


def _crossval(seeds: Sequence[int] = (), **options: Any) -> None:
    _prepare_process()
    if comparison := medunet_monai.crossval(seeds=seeds[0] if len(seeds) == 1 else seeds, **options):
        print(comparison.markdown())


def _add_training_options(parser: argparse.ArgumentParser) -> None:
    add_option(parser, "epochs", "passes over the training slices", type=int)
    add_option(parser, "steps", "optimiser steps", type=int)
    add_option(parser, "learning_rate", "the peak (default: 0.01, or 0.002 in fine-tuning)", type=float)
    add_option(parser, "folds", "how many folds the patients are cut into (default: 5)", type=int)
    add_option(parser, "seed", "the random seed (default: 0)", type=int)
    add_option(parser, "batch_size", "windows in a step", type=int)
    add_option(
        parser, "classes", "select, rename or merge, as in liver 'spleen=Milz' 'kidney=3+4'", nargs="+", metavar="CLASS"
    )
    add_option(parser, "finetune", "start from the bundle's weights, plan and classes", action="store_true")
    add_option(parser, "new_head", "in fine-tuning, learn only the set's classes, with a new plan", action="store_true")
    add_option(parser, "replan", "in fine-tuning, measure the plan anew", action="store_true")
    add_option(
        parser,
        "overlay",
        "a JSON file of config values, or a shipped one's name",
        action="append",
        dest="overlays",
        metavar="FILE",
    )
    add_config_options(parser)


def _add_sets(parser: argparse.ArgumentParser, output_help: str) -> None:
    parser.add_argument("dataset_dir", metavar="SET", nargs="+", help="a labelled set's folder")
    parser.add_argument("output_dir", metavar="OUTPUT_DIR", help=output_help)
    add_option(parser, "bundle", f"whose recipe to follow: {BUNDLE_HELP}")
    add_option(parser, "fold", "the fold to validate on: a number from 0, published, or all for none")
    add_option(parser, "shares", "how much of the training each set gets", nargs="+", type=float, metavar="SHARE")
    add_option(parser, "label_with", "the bundle that labels sets that have only images", metavar="BUNDLE")


def add_commands(commands: Any) -> None:
    parser = add_command(commands, _train, "train a bundle")
    _add_sets(parser, "for the new bundle")
    add_option(parser, "max_minutes", "fit the run into this time", type=float)
    _add_training_options(parser)

    parser = add_command(commands, _tune, "search for the best settings")
    _add_sets(parser, "for the best bundle, its settings and the picture")
    add_option(parser, "max_minutes", "for the whole search", type=float, required=True)
    add_option(parser, "trial_minutes", "for one trial (default: an eighth of the whole)", type=float)
    _add_training_options(parser)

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
    add_option(parser, "seeds", "repeat each run with this many seeds, or with those listed", nargs="+", type=int)
    add_option(parser, "max_minutes", "fit each run into this time", type=float)
    _add_training_options(parser)
