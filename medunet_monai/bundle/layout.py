"""Where things are in a bundle, and where the shipped bundles are."""

import json
from pathlib import Path
from typing import Any

from medunet_monai.errors import BundleError, OptionError
from medunet_monai.plan import check_format

SHIPPED = ("mu_net", "medu_net")
WEIGHTS = "models/model.pt"
PLAN = "configs/plan.json"
METADATA = "configs/metadata.json"
CARD = "docs/README.md"
LICENSE = "LICENSE"
# MONAI seeks metadata and logging settings beside the config that it runs, so the root's train.json needs both.
COPIED_TO_ROOT = ("train.json", "metadata.json", "logging.conf")
TEMPLATES = Path(__file__).with_name("templates")


def _shipped(kind: str) -> Path:
    """Inside the package once installed; beside it in a checkout."""
    package = Path(__file__).parents[1]
    return (package if (package / kind).is_dir() else package.parent) / kind


def shipped_folder(name: str) -> Path:
    return _shipped("bundles") / name


def shipped_overlays() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_shipped("overlays").glob("*.json"))}


def read_overlay(overlay: str | Path) -> dict[str, Any]:
    """A shipped overlay by its name, or a file."""
    shipped = shipped_overlays()
    path = shipped.get(overlay, Path(overlay)) if isinstance(overlay, str) else overlay
    if not path.is_file():
        raise OptionError(f"There is no overlay {overlay}. Give a JSON file, or one of {', '.join(shipped)}.")
    return read_json(path)


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise BundleError(f"{path} cannot be read ({error.strerror}).") from error
    except (ValueError, RecursionError) as error:
        raise BundleError(f"{path} is not valid JSON ({error}).") from error
    if not isinstance(content, dict):
        raise BundleError(f"{path} must hold a JSON object.")
    return content


def read_metadata(root: Path) -> dict[str, Any]:
    """A bundle's metadata, once its format is known to be one that this release reads."""
    metadata = read_json(root / METADATA)
    check_format(metadata.get("format_version"), root)
    return metadata
