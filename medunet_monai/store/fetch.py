"""Fetching a bundle from a hub into the cache."""

import hashlib
import logging
import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from medunet_monai.errors import OutputError
from medunet_monai.io.atomic import write_text
from medunet_monai.store import cache
from medunet_monai.store.hub import LATEST, Address, HubError, HubUnavailableError, ask

logger = logging.getLogger(__name__)


def fetch(name: str) -> Path:
    """The bundle's folder in the cache. A cached version needs no connection; the latest is asked for each time."""
    address = Address.parse(name)
    home = cache.cache_folder() / "hub" / address.repo
    # The client's own cache moves such a pointer before it downloads, so a broken transfer would lose the last copy.
    pointer, cached = home / "versions" / (address.version or LATEST), None
    with suppress(OSError):
        cached = home / pointer.read_text(encoding="utf-8") / home.name
    if cached and address.version and cache.is_intact(cached):
        return cached
    try:
        commit = ask(address, lambda api: api.model_info(address.repo, revision=address.version).sha)
        if not re.fullmatch(r"[0-9a-f]{40}", commit or ""):
            raise HubError(f"{address}: the hub named no commit. Check HF_ENDPOINT.")
        with cache.cache_entry(root := home / commit / home.name) as folder:
            if folder:
                _download(address, commit, folder)
    except HubUnavailableError as error:
        if not cached or not cache.is_intact(cached):
            raise
        logger.warning("%s Using the copy that was fetched last.", error)
        return cached
    if root != cached:
        with suppress(OutputError):  # another process is writing the same
            write_text(pointer, commit)
    return root


def _download(address: Address, commit: str, folder: Path) -> None:
    listed = ask(address, lambda api: list(api.list_repo_tree(address.repo, revision=commit, recursive=True)))
    entries = {entry.path: entry for entry in listed if entry.path in cache.FILES and hasattr(entry, "blob_id")}
    cache.check_listing({name: entry.size for name, entry in entries.items()}, address)
    size, scratch = sum(entry.size for entry in entries.values()), folder / ".cache"
    logger.info("Fetching %s (%.1f MB).", address, size / 1e6)
    # Plain files, since the links in the client's cache need special rights on Windows.
    options = {"revision": commit, "allow_patterns": list(entries), "local_dir": folder, "cache_dir": scratch}
    ask(address, lambda api: api.snapshot_download(address.repo, **options), size=size)
    shutil.rmtree(scratch, ignore_errors=True)
    for name, entry in entries.items():
        if not (folder / name).is_file():  # with the hub out of reach, the client returns whatever the folder holds
            raise HubUnavailableError(f"{address}: the transfer broke before {name} arrived. Try again.")
        if not _matches(folder / name, entry):
            raise HubError(f"{address}: {name} does not match its hash, so nothing was kept. Try again.")


def _matches(path: Path, entry: Any) -> bool:
    """The hub lists a large file's SHA-256, and git's own hash of a small one."""
    if entry.lfs:
        return cache.sha256_of(path) == entry.lfs.sha256
    if getattr(entry, "xet_hash", None):  # stored by Xet alone, and listed without a SHA-256
        return path.stat().st_size == entry.size
    content, algorithm = path.read_bytes(), "sha256" if len(entry.blob_id) == 64 else "sha1"
    return hashlib.new(algorithm, b"blob %d\0%b" % (len(content), content)).hexdigest() == entry.blob_id
