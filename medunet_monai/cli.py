"""The `medunet` command. It parses and prints; each command imports what it needs only when it runs."""

import argparse
import json
import logging
import sys
from collections.abc import Callable, Sequence
from typing import Any

import medunet_monai
from medunet_monai.errors import InputError, MedunetError
from medunet_monai.startup import import_monai_for_inference

Command = Callable[..., None]


def _predict(**options: Any) -> None:
    result = medunet_monai.predict(**options)
    if result and result.failures:
        raise InputError("\n".join(result.failures))


def _train(**options: Any) -> None:
    medunet_monai.train(**options)


def _crossval(**options: Any) -> None:
    if comparison := medunet_monai.crossval(**options):
        print(comparison.markdown())


def _evaluate(**options: Any) -> None:
    evaluation = medunet_monai.evaluate(**options)
    print(evaluation.table())
    if not evaluation.complete:
        raise InputError(
            "\n".join([*(f"{name}: has no prediction." for name in evaluation.missing), *evaluation.problems])
        )


def _export(**options: Any) -> None:
    medunet_monai.export(**options)


def _push(**options: Any) -> None:
    medunet_monai.push(**options)


def _pull(repo: str, output_dir: str | None = None) -> None:
    print(medunet_monai.pull(repo, output_dir))


def _setting(text: str) -> tuple[str, Any]:
    key, separator, value = text.partition("=")
    if not separator:
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    try:
        return key, json.loads(value)
    except ValueError:
        return key, value


def _option(parser: argparse.ArgumentParser, name: str, help: str, **settings: Any) -> None:
    """Both --max_minutes, as MONAI spells it, and --max-minutes."""
    parser.add_argument(*dict.fromkeys((f"--{name}", f"--{name.replace('_', '-')}")), help=help, **settings)


def _command(commands: Any, run: Command, help: str, **positionals: str) -> argparse.ArgumentParser:
    # Options that are not given are not passed on, so their defaults stand in the configs alone.
    parser = commands.add_parser(
        run.__name__.strip("_"), help=help, description=help, argument_default=argparse.SUPPRESS, allow_abbrev=False
    )
    parser.set_defaults(command=run)
    for name, text in positionals.items():
        parser.add_argument(name, metavar=name.upper(), help=text)
    return parser


def _config_options(parser: argparse.ArgumentParser) -> None:
    _option(parser, "device", "cpu, cuda or cuda:N (default: CUDA where there is one)")
    _option(parser, "precision", "fp32 turns mixed precision off", choices=("auto", "fp32"))
    _option(parser, "trust", "run the code that the bundle's configs name", action="store_true")
    _option(
        parser,
        "set",
        "override a config value, as in loss::gamma=2",
        action="append",
        type=_setting,
        metavar="KEY=VALUE",
    )


def _training_options(parser: argparse.ArgumentParser) -> None:
    _option(parser, "epochs", "passes over the training slices", type=int)
    _option(parser, "max_minutes", "fit a run into this time", type=float)
    _option(parser, "folds", "how many folds the patients are cut into (default: 5)", type=int)
    _option(parser, "seed", "the random seed (default: 0)", type=int)
    _option(parser, "batch_size", "windows in a step", type=int)
    _option(parser, "finetune", "start from the bundle's weights, not from random ones", action="store_true")
    _option(
        parser,
        "overlay",
        "a JSON file of config values, or a shipped one's name",
        action="append",
        dest="overlays",
        metavar="FILE",
    )
    _config_options(parser)


def _parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(
        prog="medunet", description="Segment medical images with MU-Net and MEDU-Net+. Not a medical device."
    )
    root.add_argument("--version", action="version", version=medunet_monai.__version__)
    commands = root.add_subparsers(title="commands", metavar="COMMAND", required=True)
    bundle = "mu_net (default), medu_net, a bundle's folder or zip, or hf://owner/name"

    parser = _command(
        commands,
        _predict,
        "segment scans",
        input_path="a file, a DICOM folder, or a tree of either",
        output_dir="for the results",
    )
    _option(parser, "bundle", bundle)
    _option(parser, "ensemble", "a further bundle to average with", action="append", metavar="BUNDLE")
    _option(parser, "tta", "average over zooms and allowed flips: slower", action="store_true")
    _option(parser, "dicom_seg", "also write DICOM SEG for DICOM series", action="store_true")
    _option(parser, "colour_table", "also write colour tables for 3D Slicer and ITK-SNAP", action="store_true")
    _option(parser, "probabilities", "also write class probabilities", action="store_true")
    _option(parser, "engine", "default: OpenVINO on a CPU", choices=("auto", "openvino", "torch"))
    _config_options(parser)

    parser = _command(commands, _train, "train a bundle", dataset_dir="a labelled set", output_dir="for the new bundle")
    _option(parser, "bundle", f"whose recipe to follow: {bundle}")
    _option(parser, "fold", "the fold to validate on: a number from 0, published, or all for none")
    _training_options(parser)

    parser = _command(
        commands,
        _crossval,
        "compare networks over folds",
        dataset_dir="a labelled set",
        output_dir="for the runs and the table",
    )
    _option(
        parser,
        "networks",
        "bundles or overlays, such as mu_net medu_net unet (default: --bundle)",
        nargs="+",
        metavar="NETWORK",
    )
    _option(parser, "bundle", f"whose recipe the overlays change: {bundle}")
    _option(parser, "fold", "run only this fold: a number from 0, or published", action="append")
    _training_options(parser)

    parser = _command(
        commands,
        _evaluate,
        "score label maps",
        predictions="what predict wrote",
        reference="a labelled set, or label files",
    )
    _option(parser, "output_dir", "also write the scores of each case there")
    _option(parser, "fold", "expect only this fold's validation cases")
    _option(parser, "folds", "how many folds the patients were cut into (default: 5)", type=int)
    _option(
        parser, "spacing", "in mm, for masks that are pictures", nargs=3, type=float, metavar=("ROW", "COLUMN", "SLICE")
    )

    repo = "hf://owner/name, or hf://owner/name@version"
    parser = _command(commands, _export, "write a bundle as one file", bundle=bundle, output="a .zip or .onnx file")
    _option(parser, "trust", "for ONNX, run the code that the bundle's configs name", action="store_true")

    parser = _command(commands, _push, "upload a bundle to a Hugging Face Hub", bundle=bundle, repo=repo)
    _option(parser, "public", "let anyone fetch it (default: private)", action="store_true")
    _option(parser, "dry_run", "only list what would be uploaded", action="store_true")

    parser = _command(commands, _pull, "fetch a bundle from a Hugging Face Hub, and print its folder", repo=repo)
    parser.add_argument("output_dir", metavar="OUTPUT_DIR", nargs="?", help="for a copy (default: only the cache)")
    return root


def main(arguments: Sequence[str] | None = None) -> None:
    options = vars(_parser().parse_args(arguments))
    command, settings = options.pop("command"), dict(options.pop("set", ()))
    logging.basicConfig(stream=sys.stdout, format="%(message)s")
    logging.getLogger("medunet_monai").setLevel(logging.INFO)
    if command is _predict and not settings and "trust" not in options:
        import_monai_for_inference()
    try:
        command(**options | settings)
    except MedunetError as error:
        raise SystemExit(str(error)) from None
    except KeyboardInterrupt:
        print("Stopped. The same command goes on from here.", file=sys.stderr)
        raise SystemExit(130) from None
