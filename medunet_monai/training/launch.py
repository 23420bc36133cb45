"""Starting a training run from Python."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from medunet_monai.configs.opening import open_config, plain_errors, run_section


def train(
    dataset_dir: str | Path | None,
    output_dir: str | Path | None,
    bundle: str | Path = "mu_net",
    *,
    overlays: Sequence[str | Path] = (),
    trust: bool = False,
    **options: Any,
) -> Path:
    """Train with a bundle's recipe, on a phantom if `dataset_dir` is None, and return the new bundle's folder."""
    options |= {"dataset_dir": dataset_dir and Path(dataset_dir), "output_dir": output_dir and Path(output_dir)}
    parser = open_config(bundle, "train", trust=trust, overlays=overlays, options=options)
    with plain_errors():
        run = parser.get_parsed_content("experiment")
    try:
        run_section(parser, "run")
    finally:
        run.close()
    return run.folder.root
