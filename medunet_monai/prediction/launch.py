"""Starting a prediction job from Python."""

from pathlib import Path
from typing import Any

from medunet_monai.configs.opening import run_config
from medunet_monai.prediction.job import BatchResult


def predict(
    input_path: str | Path,
    output_dir: str | Path,
    bundle: str | Path = "mu_net",
    *,
    trust: bool = False,
    **options: Any,
) -> BatchResult | None:
    """Segment a file, a DICOM folder or a tree of either. Refusals are in the result, which only rank 0 gets."""
    options |= {"dataset_dir": Path(input_path), "output_dir": Path(output_dir)}
    return run_config(bundle, "inference", trust=trust, options=options).get_parsed_content("writer").result
