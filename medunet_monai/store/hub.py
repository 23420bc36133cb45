"""Bundles on a Hugging Face Hub. A version is a tag, and the latest is the main branch."""

import hashlib
import logging
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, Self

from medunet_monai.errors import BundleError, MedunetError, OptionError, OutputError, import_extra
from medunet_monai.io.atomic import write_text
from medunet_monai.store import cache

SCHEME = "hf://"
LATEST = "latest_version"  # the tag that `monai.bundle download` looks for
_NAME = r"[A-Za-z0-9_](?:[A-Za-z0-9_.-]{0,94}[A-Za-z0-9_])?"
_COMMIT = re.compile(r"[0-9a-f]{40}")
_TIMEOUT_SECONDS = 10
logger = logging.getLogger(__name__)


class HubError(BundleError):
    """The hub refused, or a transfer failed."""


class HubUnavailableError(HubError):
    """The hub gave no answer for now, so a cached copy will do."""


@dataclass(frozen=True)
class Address:
    repo: str
    version: str | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        found = re.fullmatch(rf"(?:{SCHEME})?({_NAME}/{_NAME})(?:@({_NAME}))?", text)
        if not found or ".." in text or "--" in found[1]:
            raise OptionError(f"{text!r} is not {SCHEME}owner/name or {SCHEME}owner/name@version.")
        return cls(found[1], None if found[2] in ("main", "latest", LATEST) else found[2])

    def __str__(self) -> str:
        return SCHEME + self.repo + (f"@{self.version}" if self.version else "")


def _library() -> Any:
    library = import_extra("huggingface_hub", extra="hub")
    for part in ("constants", "errors", "utils"):  # it loads none of them by itself
        import_module(f"huggingface_hub.{part}")
    library.constants.HF_HUB_DISABLE_TELEMETRY = True  # MONAI may have imported it, so the variable is already read
    return library


@contextmanager
def connect(address: Address) -> Iterator[Any]:
    """Yield a client, and turn whatever goes wrong in its use into one line."""
    api = _library().HfApi(endpoint=os.environ.get("HF_ENDPOINT", "").rstrip("/") or None)
    try:
        yield api
    except MedunetError:
        raise
    except Exception as error:  # the client, its HTTP library and its storage backends share no error type
        raise _explained(error, address) from error


def _explained(error: BaseException, address: Address) -> HubError:
    while error.__cause__ is not None and not hasattr(error, "response"):
        error = error.__cause__
    response = getattr(error, "response", None)
    if response is None:
        reason = ascii(str(error)[:160] or type(error).__name__)
        return HubUnavailableError(f"{address}: the hub is out of reach, or the transfer broke ({reason}). Try again.")
    status = response.status_code
    if status == 429:
        wait = response.headers.get("Retry-After", "")
        when = f"in {wait} s" if wait.isdigit() else "in a few minutes"
        return HubUnavailableError(f"{address}: the hub's rate limit is reached. Try again {when}.")
    if status >= 500:
        return HubUnavailableError(f"{address}: the hub failed (HTTP {status}). Try again later.")
    if isinstance(error, _library().errors.RevisionNotFoundError):
        return HubError(f"{address}: there is no such version. Leave out the @ part for the latest.")
    if status in (401, 403, 404):
        return HubError(
            f"{address}: the hub refused (HTTP {status}). Check the name, and run `hf auth login` with a token "
            "that has rights to it."
        )
    return HubError(f"{address}: the hub refused (HTTP {status}: {getattr(error, 'server_message', None)!a}).")


def fetch(name: str) -> Path:
    """The bundle's folder in the cache. A cached version needs no connection; the latest is asked for each time."""
    address = Address.parse(name)
    home = cache.cache_folder() / "hub" / address.repo
    pointer, folder_name = home / "versions" / (address.version or LATEST), address.repo.split("/")[1]
    cached = None
    with suppress(OSError):
        cached = home / pointer.read_text(encoding="utf-8") / folder_name
    if cached and address.version and cache.is_intact(cached):
        return cached
    try:
        with connect(address) as api:
            commit = api.model_info(address.repo, revision=address.version, timeout=_TIMEOUT_SECONDS).sha
            if not _COMMIT.fullmatch(commit or ""):
                raise HubError(f"{address}: the hub named no commit. Check HF_ENDPOINT.")
        with cache.cache_entry(root := home / commit / folder_name) as folder, connect(address) as api:
            if folder:
                _download(api, address, commit, folder)
    except HubUnavailableError as error:
        if not cached or not cache.is_intact(cached):
            raise
        logger.warning("%s Using the copy that was fetched last.", error)
        return cached
    if root != cached:
        with suppress(OutputError):  # another process is writing the same
            write_text(pointer, commit)
    return root


def _download(api: Any, address: Address, commit: str, folder: Path) -> None:
    listed = api.list_repo_tree(address.repo, revision=commit, recursive=True)
    entries = {entry.path: entry for entry in listed if entry.path in cache.FILES and hasattr(entry, "blob_id")}
    cache.check_listing({name: entry.size for name, entry in entries.items()}, address)
    logger.info("Fetching %s (%.1f MB).", address, sum(entry.size for entry in entries.values()) / 1e6)
    for name, entry in entries.items():
        with _library().utils.disable_progress_bars():
            api.hf_hub_download(address.repo, name, revision=commit, local_dir=folder)
        if not _matches(folder / name, entry):
            raise HubError(f"{address}: {name} does not match its hash, so nothing was kept. Try again.")
    shutil.rmtree(folder / ".cache", ignore_errors=True)


def _matches(path: Path, entry: Any) -> bool:
    """The hub lists a large file's SHA-256, and git's own hash of a small one."""
    if entry.lfs:
        return cache.sha256_of(path) == entry.lfs.sha256
    if getattr(entry, "xet_hash", None):  # stored by Xet alone, and listed without a SHA-256
        return path.stat().st_size == entry.size
    content, algorithm = path.read_bytes(), "sha256" if len(entry.blob_id) == 64 else "sha1"
    return hashlib.new(algorithm, b"blob %d\0%b" % (len(content), content)).hexdigest() == entry.blob_id


def open_repo(api: Any, address: Address, *, public: bool) -> list[str]:
    """Create the repository if need be, and return its versions."""
    api.create_repo(address.repo, private=not public, exist_ok=True)
    private = api.model_info(address.repo).private
    if not public and not private:
        raise HubError(f"{address} is public, so anyone could fetch the bundle. Pass --public, or choose another name.")
    if public and private:
        raise HubError(f"{address} is private. Leave out --public, or make it public in its settings on the hub.")
    return [tag.name for tag in api.list_repo_refs(address.repo).tags]


def upload(api: Any, address: Address, files: Mapping[str, bytes], *, versions: list[str]) -> None:
    """One commit, so the hub holds the whole new version or none of it."""
    library = _library()
    stale = sorted(cache.FILES.intersection(api.list_repo_files(address.repo)) - set(files))
    operations = [
        *(library.CommitOperationAdd(name, content) for name, content in files.items()),
        *map(library.CommitOperationDelete, stale),
    ]
    commit = api.create_commit(address.repo, operations, commit_message=f"Version {address.version}").oid
    if LATEST in versions:
        api.delete_tag(address.repo, tag=LATEST)
    # The version's own tag comes last: until it exists, the same push can be repeated.
    for tag in (LATEST, address.version):
        api.create_tag(address.repo, tag=tag, revision=commit)
