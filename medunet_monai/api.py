"""The Python API. Each function runs a bundle's config; `options` override its top-level values."""

import json
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import Any

from monai.data import MetaTensor

from medunet_monai.bundle.layout import WEIGHTS
from medunet_monai.bundle.locate import locate
from medunet_monai.bundle.pipeline import Pipeline
from medunet_monai.bundle.workflow import open_config, plain_errors, run_config, run_section
from medunet_monai.errors import InputError
from medunet_monai.reports.batch import BatchResult

_segmenting = Lock()  # calls share their engines


def segment(
    image: str | Path | MetaTensor, bundle: str | Path = "mu_net", *, trust: bool = False, **options: Any
) -> MetaTensor:
    """The label map of a file, a DICOM series or a channel-first MetaTensor, on its grid and with its affine.

    It has one channel, or one for each frame of a 4D scan. The bundle stays loaded for the next call.
    """
    if not isinstance(image, str | Path | MetaTensor):
        raise InputError(f"image is a {type(image).__name__}, which has no affine. Give a path or a MetaTensor.")
    root = locate(bundle)
    files = (root / WEIGHTS, *sorted(root.glob("configs/*.json")))
    edited = tuple(file.stat().st_mtime_ns for file in files if file.exists())
    with _segmenting:
        return _pipeline(root, trust, json.dumps(options, default=str), edited)(image)["pred"]


@lru_cache(maxsize=2)
def _pipeline(root: Path, trust: bool, options: str, edited: tuple[int, ...]) -> Pipeline:
    return Pipeline(root, trust=trust, options=json.loads(options))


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
