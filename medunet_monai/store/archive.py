"""Bundles as zips. MONAI's layout is one folder, named as the zip is."""

import shutil
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath

from medunet_monai.bundle.layout import METADATA
from medunet_monai.errors import BundleError
from medunet_monai.io.atomic import atomic_path
from medunet_monai.store import cache


def write_zip(files: Mapping[str, bytes], path: Path) -> None:
    """Without dates, so that the same bundle gives the same bytes."""
    with atomic_path(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        for name, content in sorted(files.items()):
            entry = zipfile.ZipInfo(f"{path.stem}/{name}")
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)


def unpack(path: Path) -> Path:
    """The zip's bundle, in the cache. Only a bundle's own files are written, under names that we choose."""
    try:
        with zipfile.ZipFile(path) as archive:
            entries = _bundle_entries(archive, path)
            root = cache.cache_folder() / "zip" / cache.sha256_of(path)[:32] / (path.stem.strip(".") or "bundle")
            with cache.cache_entry(root) as folder:
                if folder:
                    _extract(archive, entries, folder)
    except (OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise BundleError(f"{path} is not a readable zip ({error}). Export or copy it again.") from error
    return root


def _extract(archive: zipfile.ZipFile, entries: Mapping[str, zipfile.ZipInfo], folder: Path) -> None:
    for name, entry in entries.items():
        (folder / name).parent.mkdir(exist_ok=True)
        with archive.open(entry) as source, (folder / name).open("wb") as target:
            shutil.copyfileobj(source, target)  # ends at the size that the entry declares, and checks its CRC


def _bundle_entries(archive: zipfile.ZipFile, path: Path) -> dict[str, zipfile.ZipInfo]:
    entries = {entry.filename.replace("\\", "/"): entry for entry in archive.infolist()}
    for name in entries:
        if PureWindowsPath(name).anchor or ".." in name.split("/"):
            raise BundleError(f"{path} holds {name[:80]!r}, which leads out of its folder. Do not use this zip.")
    folders = [name.removesuffix(METADATA) for name in entries if f"/{name}".endswith(f"/{METADATA}")]
    if len(folders) != 1:
        raise BundleError(f"{path} holds {len(folders)} bundles. Give a zip of one, as `medunet export` writes.")
    found = {name: entries[folders[0] + name] for name in cache.FILES if folders[0] + name in entries}
    cache.check_listing({name: entry.file_size for name, entry in found.items()}, path)
    # Python inflates the other methods without a bound on memory.
    if any(entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for entry in found.values()):
        raise BundleError(f"{path} is not compressed with deflate. Unpack it, and give its folder.")
    return found
