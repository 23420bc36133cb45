"""The commands that hand bundles on."""

from typing import Any

import medunet_monai
from medunet_monai.cli.options import BUNDLE_HELP, add_command, add_option


def _export(**options: Any) -> None:
    medunet_monai.export(**options)


def _push(**options: Any) -> None:
    medunet_monai.push(**options)


def _pull(repo: str, output_dir: str | None = None) -> None:
    print(medunet_monai.pull(repo, output_dir))


def add_commands(commands: Any) -> None:
    repo = "hf://owner/name, or hf://owner/name@version"
    parser = add_command(
        commands, _export, "write a bundle as one file", bundle=BUNDLE_HELP, output="a .zip or .onnx file"
    )
    add_option(parser, "trust", "for ONNX, run the code that the bundle's configs name", action="store_true")

    parser = add_command(commands, _push, "upload a bundle to a Hugging Face Hub", bundle=BUNDLE_HELP, repo=repo)
    add_option(parser, "public", "let anyone fetch it (default: private)", action="store_true")
    add_option(parser, "dry_run", "only list what would be uploaded", action="store_true")

    parser = add_command(commands, _pull, "fetch a bundle from a Hugging Face Hub, and print its folder", repo=repo)
    parser.add_argument("output_dir", metavar="OUTPUT_DIR", nargs="?", help="for a copy (default: only the cache)")
