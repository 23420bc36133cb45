"""The identity of a bundle and its settings. A change in it makes a rerun do a case again, and nothing else may.

Output folders outlive releases, so each digest is taken of the first release's spelling of what it describes.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from medunet_monai import __version__
from medunet_monai.bundle.calibration import CALIBRATION
from medunet_monai.bundle.layout import WEIGHTS, read_metadata
from medunet_monai.plan import Plan

_SETTINGS = ("engine", "precision", "tta", "plan_overrides")
_PIPELINE = ("network_def", "preprocessing", "inferer", "postprocessing")
# Recorded elsewhere, or of no consequence for the labels.
_KEPT_REFERENCES = {"@plan", "@device", "@engine", "@precision", "@tta", "@members", "@bundle_root"}
_FORMAT_1_FIELDS = {
    *("class_names", "channels", "modality", "plane", "upright", "spacing", "longest_side", "window", "tile"),
    *("context_mm", "blend_mm", "scaling", "intensity_range", "skip_air", "vary_contrast", "flips"),
    *("left_classes", "right_classes", "single_piece", "fill_holes", "volumes_ml"),
}


def provenance(*, bundle_root: str | Path, config: Mapping[str, Any], ensemble: Sequence[Any] = ()) -> dict[str, Any]:
    """What a case's record says of how it was made. Compare "weights_sha256" and "settings"."""
    root = Path(bundle_root)
    digest = hashlib.sha256((root / WEIGHTS).read_bytes())
    if (root / CALIBRATION).exists():
        digest.update((root / CALIBRATION).read_bytes())
    for _, member in ensemble:
        for tensor in member.state_dict().values():
            digest.update(tensor.cpu().contiguous().numpy().data)
    pipeline = repr([_spelled_out(config[key], config) for key in _PIPELINE])
    return {
        "bundle": root.resolve().name,
        "weights_sha256": digest.hexdigest(),
        "version": __version__,
        "licence": (read_metadata(root).get("data") or {}).get("licence"),
        "settings": {key: config[key] for key in _SETTINGS}
        | {"ensemble": len(ensemble), "pipeline": hashlib.sha256(pipeline.encode()).hexdigest()[:16]},
    }


def plan_sha256(plan: Plan) -> str:
    """Fields that later formats added count only where they are set."""
    unset = {f.name for f in fields(plan) if f.name not in _FORMAT_1_FIELDS and getattr(plan, f.name) == f.default}
    values = {name: value for name, value in plan.to_dict().items() if name not in unset} | {"format_version": 1}
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def _spelled_out(value: Any, config: Mapping[str, Any], depth: int = 0) -> Any:
    """A config item with what it refers to in place. An argument that refers to an unset option is left out."""
    if isinstance(value, list):
        return [_spelled_out(item, config, depth) for item in value]
    if isinstance(value, dict):
        spelled = {key: _spelled_out(item, config, depth) for key, item in value.items()}
        return {key: item for key, item in spelled.items() if not _is_unset_option(value[key], item)}
    if _is_reference(value) and value not in _KEPT_REFERENCES and depth < 8:
        target: Any = config
        try:
            for part in value[1:].replace("#", "::").split("::"):
                target = target[int(part) if isinstance(target, list) else part]
        except (LookupError, TypeError, ValueError):  # a relative reference, whose target lies in the same item
            return value
        return _spelled_out(target, config, depth + 1)
    return value


def _is_reference(value: Any) -> bool:
    return isinstance(value, str) and value.startswith("@")


def _is_unset_option(written: Any, spelled: Any) -> bool:
    return _is_reference(written) and (spelled is None or spelled is False)
