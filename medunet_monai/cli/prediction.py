"""The commands that write results for scans."""

import argparse
from typing import TYPE_CHECKING, Any

import medunet_monai
from medunet_monai.cli.options import BUNDLE_HELP, add_command, add_config_options, add_option
from medunet_monai.errors import InputError
from medunet_monai.startup import import_monai_for_command

if TYPE_CHECKING:
    from medunet_monai.prediction.outcomes import JobResult

_SCANS_HELP = "a file, a DICOM folder, a zipped study, or a tree of these"


def _predict(**options: Any) -> None:
    import_monai_for_command()
    _raise_failures(medunet_monai.predict(**options))


def _measure(*, names: Any = (), **options: Any) -> None:
    by_value = {place if value is None else value: name for place, (value, name) in enumerate(names, 1)}
    _raise_failures(medunet_monai.measure(names=by_value, **options))


def _raise_failures(result: "JobResult | None") -> None:
    if result and result.failures:
        raise InputError("\n".join(result.failures))


def _class_name(text: str) -> tuple[int | None, str]:
    value, separator, name = text.partition("=")
    return (int(value), name) if separator and value.isdecimal() else (None, text)


def _add_job_options(parser: argparse.ArgumentParser) -> None:
    add_option(parser, "dry_run", "list the series found and what would happen to each", action="store_true")
    add_option(parser, "series", "only those with this number or text; repeatable", action="append", metavar="TEXT")
    add_option(
        parser, "columns", "DICOM tags for the table, such as PatientID", nargs="+", action="extend", metavar="TAG"
    )
    add_option(parser, "dicom_seg", "also write DICOM SEG for DICOM series", action="store_true")
    add_option(parser, "rtstruct", "also write RTSTRUCT for DICOM series", action="store_true")


def add_commands(commands: Any) -> None:
    parser = add_command(commands, _predict, "segment scans", input_path=_SCANS_HELP, output_dir="for the results")
    add_option(parser, "bundle", BUNDLE_HELP)
    _add_job_options(parser)
    add_option(parser, "colour_table", "also write colour tables for 3D Slicer and ITK-SNAP", action="store_true")
    add_option(parser, "probabilities", "also write class probabilities", action="store_true")
    add_option(parser, "label_values", "store the training set's own numbers in label maps", action="store_true")
    add_option(parser, "ensemble", "a further bundle to average with", action="append", metavar="BUNDLE")
    add_option(parser, "tta", "average over zooms and allowed flips: slower", action="store_true")
    add_option(parser, "every_slice", "score every slice, however thin: slower", action="store_true")
    add_option(parser, "engine", "default: OpenVINO on a CPU", choices=("auto", "openvino", "torch"))
    add_config_options(parser)

    parser = add_command(
        commands,
        _measure,
        "measure label maps from anywhere",
        scans=_SCANS_HELP,
        labels="a label map, .seg.nrrd, DICOM SEG or RTSTRUCT, or a tree of them",
        output_dir="for the results",
    )
    names_help = "what a plain label map's values mean: liver spleen, or 5=liver 1=spleen"
    add_option(parser, "names", names_help, nargs="+", type=_class_name, metavar="NAME")
    _add_job_options(parser)
