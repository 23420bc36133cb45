"""The command that scores."""

from typing import Any

import medunet_monai
from medunet_monai.cli.options import add_command, add_option
from medunet_monai.errors import InputError


def _evaluate(**options: Any) -> None:
    evaluation = medunet_monai.evaluate(**options)
    print(evaluation.table())
    if not evaluation.complete:
        raise InputError(
            "\n".join([*(f"{name}: has no prediction." for name in evaluation.missing), *evaluation.problems])
        )


def add_commands(commands: Any) -> None:
    parser = add_command(
        commands,
        _evaluate,
        "score label maps",
        predictions="what predict wrote, or other label files",
        reference="a labelled set, or label files",
    )
    add_option(parser, "output_dir", "also write the scores of each case there")
    add_option(parser, "fold", "expect only this fold's validation cases, or with 'test' the test cases")
    add_option(parser, "classes", "select, rename or merge the reference's classes, as in liver kidney=2+3", nargs="+")
    add_option(parser, "prediction_classes", "name the predictions' classes, as in liver=5 spleen=Milz", nargs="+")
    add_option(parser, "tolerance", "of surface Dice, in mm (default: 2)", type=float)
    add_option(parser, "modality", "CT or MR: which of CHAOS's or AMOS's cases to score")
    add_option(parser, "folds", "how many folds the patients were cut into (default: 5)", type=int)
    add_option(
        parser, "spacing", "in mm, for masks that are pictures", nargs=3, type=float, metavar=("ROW", "COLUMN", "SLICE")
    )
