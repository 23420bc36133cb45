"""Starting a prediction job from Python."""

from contextlib import closing
from pathlib import Path
from typing import Any

import torch

from medunet_monai.configs.opening import literal_path, open_config, plain_errors, run_section
from medunet_monai.prediction.outcomes import JobResult


def predict(
    input_path: str | Path,
    output_dir: str | Path,
    bundle: str | Path = "mu_net",
    *,
    trust: bool = False,
    **options: Any,
) -> JobResult | None:
    """Segment a file, a DICOM folder or a tree of either. Refusals are in the result, which only rank 0 gets."""
    options |= {"dataset_dir": literal_path(input_path), "output_dir": literal_path(output_dir)}
    # A new network draws random weights before it gets the bundle's.
    with plain_errors(), torch.random.fork_rng(devices=[]):
        parser = open_config(bundle, "inference", trust=trust, options=options)
        writer = parser.get_parsed_content("writer")
    with closing(writer):
        run_section(parser, "run")
    return writer.result
