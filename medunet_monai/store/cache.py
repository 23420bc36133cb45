"""The files that travel with a bundle, and the cache that holds fetched and unpacked ones."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock
from platformdirs import user_cache_path

from medunet_monai.bundle import layout
from medunet_monai.errors import BundleError, OutputError
from medunet_monai.io.atomic import PARTIAL_PREFIX

RECIPES = ("train", "inference", "evaluate", "multi_gpu_train")
LOGGING = "configs/logging.conf"
EXAMPLE = "docs/example.png"
CALIBRATION = "models/calibration.json"
REQUIRED = (layout.METADATA, layout.PLAN, layout.WEIGHTS, "configs/inference.json")
FILES = frozenset(
    {*REQUIRED, *(f"configs/{name}.json" for name in RECIPES), *layout.COPIED_TO_ROOT}
    | {LOGGING, layout.CARD, layout.LICENSE, EXAMPLE, CALIBRATION}
)
MAX_WEIGHTS_BYTES = 2**31
MAX_OTHER_BYTES = 2**24
_HASHES = "sha256.json"


def cache_folder() -> Path:
    return Path(os.environ.get("MEDUNET_CACHE") or user_cache_path("medunet_monai")) / "bundles"


def check_listing(sizes: Mapping[str, int], source: object) -> None:
    """Refuse an incomplete or oversized bundle before any of it is fetched or unpacked."""
    for name in REQUIRED:
        if name not in sizes:
            raise BundleError(f"{source} has no {name}, so it is not a bundle of medunet_monai.")
    for name, size in sizes.items():
        if size > (limit := MAX_WEIGHTS_BYTES if name == layout.WEIGHTS else MAX_OTHER_BYTES):
            raise BundleError(f"{source}: its {name} is larger than the limit of {limit // 2**20} MiB.")


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _hashes(root: Path) -> dict[str, str]:
    return {name: sha256_of(root / name) for name in sorted(FILES) if (root / name).is_file()}


def is_intact(root: Path) -> bool:
    """Whether a cached bundle is whole, and as it was when it arrived."""
    try:
        return layout.read_json(root / _HASHES) == _hashes(root)
    except (BundleError, OSError):
        return False


@contextmanager
def staged(root: Path) -> Iterator[Path]:
    """Yield a hidden folder to fill, which becomes `root` whole or not at all."""
    try:
        root.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=PARTIAL_PREFIX, dir=root.parent) as hidden:
            (folder := Path(hidden) / root.name).mkdir()
            yield folder
            if root.is_dir():
                root.rmdir()
            folder.replace(root)
    except OSError as error:
        raise OutputError(f"{root}: cannot be written ({error.strerror or error}). Check space and rights.") from error


@contextmanager
def cache_entry(root: Path) -> Iterator[Path | None]:
    """Yield a folder to fill with the bundle, or None if `root` already holds it intact."""
    if is_intact(root):
        yield None
        return
    try:
        root.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(f"{root}.lock").acquire()
    except OSError as error:
        raise OutputError(f"{root.parent} cannot be written ({error.strerror}). Set MEDUNET_CACHE.") from error
    with lock:
        if is_intact(root):  # another process was quicker
            yield None
            return
        with staged(root) as folder:
            yield folder
            (folder / _HASHES).write_text(json.dumps(_hashes(folder)), encoding="utf-8")
            shutil.rmtree(root, ignore_errors=True)


def copy_bundle(source: Path, target: Path) -> None:
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise OutputError(f"{target} already holds files. Choose a new or empty folder.")
    with staged(target.resolve()) as folder:
        for name in FILES:
            if (source / name).is_file():
                (folder / name).parent.mkdir(exist_ok=True)
                shutil.copyfile(source / name, folder / name)
