"""The commands that write results for scans."""

from typing import Any

import medunet_monai
from medunet_monai.cli.options import BUNDLE_HELP, add_command, add_config_options, add_option
from medunet_monai.errors import InputError
from medunet_monai.startup import import_monai_for_inference


def _predict(**options: Any) -> None:
    if options.keys().isdisjoint(("trust", "preprocessing", "postprocessing")):
        import_monai_for_inference()
    result = medunet_monai.predict(**options)
    if result and result.failures:
        raise InputError("\n".join(result.failures))


def add_commands(commands: Any) -> None:
    parser = add_command(
        commands,
        _predict,
        "segment scans",
        input_path="a file, a DICOM folder, or a tree of either",
        output_dir="for the results",
    )
    add_option(parser, "bundle", BUNDLE_HELP)
    add_option(parser, "ensemble", "a further bundle to average with", action="append", metavar="BUNDLE")
    add_option(parser, "tta", "average over zooms and allowed flips: slower", action="store_true")
    add_option(parser, "dicom_seg", "also write DICOM SEG for DICOM series", action="store_true")
    add_option(parser, "colour_table", "also write colour tables for 3D Slicer and ITK-SNAP", action="store_true")
    add_option(parser, "probabilities", "also write class probabilities", action="store_true")
    add_option(parser, "engine", "default: OpenVINO on a CPU", choices=("auto", "openvino", "torch"))
    add_config_options(parser)
