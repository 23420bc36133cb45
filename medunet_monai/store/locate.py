"""From what a user calls a bundle to its folder."""

from pathlib import Path

from medunet_monai.bundle.layout import METADATA, SHIPPED, read_metadata, shipped_folder
from medunet_monai.errors import BundleError
from medunet_monai.store.archive import unpack
from medunet_monai.store.fetch import fetch
from medunet_monai.store.hub import SCHEME


def locate(bundle: str | Path) -> Path:
    """A shipped name, a folder, a zip or hf://owner/name[@version]. Only the last opens a connection."""
    if isinstance(bundle, str) and bundle in SHIPPED:
        root = shipped_folder(bundle)
    elif isinstance(bundle, str) and bundle.startswith(SCHEME):
        root = fetch(bundle)
    elif (root := Path(bundle)).suffix.lower() == ".zip" and root.is_file():
        root = unpack(root)
    if not (root / METADATA).is_file():
        raise BundleError(
            f"{bundle} is not a bundle. Give {', '.join(SHIPPED)}, a finished training run's folder, "
            f"an exported zip, or {SCHEME}owner/name."
        )
    read_metadata(root)
    return root.resolve()
