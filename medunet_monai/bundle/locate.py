"""From what a user calls a bundle to its folder."""

from pathlib import Path

from medunet_monai.bundle.layout import METADATA, SHIPPED, read_metadata, shipped_folder
from medunet_monai.errors import BundleError


def locate(bundle: str | Path) -> Path:
    root = shipped_folder(bundle) if isinstance(bundle, str) and bundle in SHIPPED else Path(bundle)
    if not (root / METADATA).is_file():
        raise BundleError(f"{bundle} is not a bundle. Give {', '.join(SHIPPED)}, or a finished training run's folder.")
    read_metadata(root)
    return root.resolve()
