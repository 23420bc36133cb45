"""The Python API. Each function runs a bundle's config; `options` override its top-level values."""

import json
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import Any

from monai.data import MetaTensor

from medunet_monai.bundle.layout import WEIGHTS
from medunet_monai.errors import InputError
from medunet_monai.inference.segmenter import Segmenter
from medunet_monai.store.locate import locate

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
        segmenter = _segmenter(root, trust, json.dumps(options, default=str), edited)
        return segmenter.segment(segmenter.prepare({"image": image}))["pred"]


@lru_cache(maxsize=2)
def _segmenter(root: Path, trust: bool, options: str, edited: tuple[int, ...]) -> Segmenter:
    return Segmenter(root, trust=trust, **json.loads(options))
