"""Starting a training run from Python."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from medunet_monai.configs.opening import literal_path, open_config, plain_errors, run_section


def train(
    dataset_dir: str | Path | Sequence[str | Path] | None,
    output_dir: str | Path | None,
    bundle: str | Path = "mu_net",
    *,
    overlays: Sequence[str | Path] = (),
    trust: bool = False,
    **options: Any,
) -> Path:
    """Train on one set or several with a bundle's recipe, and return the new bundle's folder.

    With None for `dataset_dir` it learns a phantom. `options` override the items of the bundle's train.json.
    """
    options |= {"dataset_dir": literal_path(dataset_dir), "output_dir": literal_path(output_dir)}
    parser = open_config(bundle, "train", trust=trust, overlays=overlays, options=options)
    with plain_errors():
        run = parser.get_parsed_content("training_run")
    try:
        run_section(parser, "run")
    finally:
        run.close()
    return run.folder.root
