"""`segment`: a Segmenter that is kept from one call to the next."""

import json
from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from medunet_monai.errors import OptionError
from medunet_monai.inference.forking import LockPerProcess
from medunet_monai.inference.segmenter import Segmenter
from medunet_monai.store.locate import locate

_loading = LockPerProcess()


def segment(image: Any, bundle: str | Path = "mu_net", *, trust: bool = False, **options: Any) -> Any:
    """The labels of a path, a MetaTensor, or a nibabel, ITK or SimpleITK image: the same kind, on the same grid.

    A path gives a MetaTensor with one channel, or one for each frame of a 4D scan. The bundle stays loaded.
    """
    if options.get("probabilities") not in (None, False, "false"):
        raise OptionError("segment gives labels alone. Use Segmenter(bundle, probabilities=True)(image).probabilities.")
    root = locate(bundle)
    try:
        settings = json.dumps(options, default=_as_text)
    except TypeError:  # a ready-made transform or inferer, which may change between calls
        return Segmenter(root, trust=trust, **options).label_image(image)
    files = sorted([*root.glob("models/*"), *root.glob("configs/*.json")])
    with _loading:
        segmenter = _segmenter(root, trust, settings, tuple((file, file.stat().st_mtime_ns) for file in files))
    return segmenter.label_image(image)


def _as_text(value: object) -> str:
    if not isinstance(value, PathLike | torch.device):
        raise TypeError(type(value).__name__)
    return str(value)


@lru_cache(maxsize=2)
def _segmenter(root: Path, trust: bool, options: str, edited: tuple[tuple[Path, int], ...]) -> Segmenter:
    return Segmenter(root, trust=trust, **json.loads(options))
