"""Handing a bundle to someone else: export, push and pull."""

import json
import logging
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from medunet_monai.bundle import layout
from medunet_monai.errors import OptionError
from medunet_monai.io.atomic import atomic_path
from medunet_monai.sharing.repository import next_version, open_repo, upload
from medunet_monai.store import cache, hub
from medunet_monai.store.archive import write_zip
from medunet_monai.store.locate import locate

logger = logging.getLogger(__name__)


def _shareable(root: Path, version: str | None = None) -> dict[str, bytes]:
    from medunet_monai.sharing.shareable import shareable_files  # slow to import, and `pull` can do without

    return shareable_files(root, version=version)


def export(bundle: str | Path, output: str | Path, *, trust: bool = False) -> Path:
    """Write a bundle as a .zip in MONAI's layout, or its network as .onnx with the plan."""
    output = Path(output)
    if output.suffix.lower() not in (".zip", ".onnx"):
        raise OptionError(f"{output} must end in .zip or .onnx.")
    root = locate(bundle)
    files = _shareable(root)
    if output.suffix.lower() == ".zip":
        _show(files, f"Writing {output}")
        write_zip(files, output)
        return output

    import torch

    from medunet_monai.configs.opening import open_config, plain_errors
    from medunet_monai.sharing.onnx_model import onnx_bytes

    parser = open_config(root, "inference", trust=trust)
    with plain_errors(), torch.random.fork_rng(devices=[]):  # building a network draws its first weights
        network, plan, preprocessing = map(parser.get_parsed_content, ("network", "plan", "preprocessing"))
    notes = {"metadata": files[layout.METADATA].decode(), "license": files[layout.LICENSE].decode()}
    content = onnx_bytes(network, plan, notes, preprocessing)
    with atomic_path(output) as unfinished:
        unfinished.write_bytes(content)
    logger.info("Wrote %s.", output)
    return output


def push(bundle: str | Path, repo: str, *, public: bool = False, dry_run: bool = False) -> str:
    """Upload a bundle to hf://owner/name[@version] as its latest version, and return that version's address."""
    address, root = hub.Address.parse(repo), locate(bundle)
    files = _hub_files(root, address.version)
    _show(files, f"{'Would upload' if dry_run else 'Uploading'} to {address}, {'PUBLIC' if public else 'private'}")
    if dry_run:
        return str(address)
    versions = hub.ask(address, partial(open_repo, address=address, public=public))
    if address.version in versions:
        raise OptionError(f"{address} exists, and a version never changes. Name another, or none for the next.")
    own = json.loads(files[layout.METADATA])["version"]
    address = hub.Address.parse(f"{address.repo}@{address.version or next_version(own, versions)}")
    if address.version != own:
        files = _hub_files(root, address.version)
    size = sum(map(len, files.values()))
    hub.ask(address, partial(upload, address=address, files=files, versions=versions), size=size)
    logger.info("Pushed. To use it: medunet predict INPUT OUTPUT_DIR --bundle %s", address)
    return str(address)


def pull(repo: str, output_dir: str | Path | None = None) -> Path:
    """Fetch hf://owner/name[@version] into the cache, and return its folder there or its copy in `output_dir`."""
    root = locate(str(hub.Address.parse(repo)))
    if output_dir is None:
        return root
    cache.copy_bundle(root, Path(output_dir))
    return Path(output_dir)


def _hub_files(root: Path, version: str | None) -> dict[str, bytes]:
    """The hub shows the README at a repository's root."""
    files = _shareable(root, version)
    picture = Path(cache.EXAMPLE).name
    return files | {"README.md": files[layout.CARD].replace(f"]({picture})".encode(), f"]({cache.EXAMPLE})".encode())}


def _show(files: Mapping[str, bytes], heading: str) -> None:
    lines = (f"  {len(content):>11,} B  {name}" for name, content in sorted(files.items()))
    logger.info("%s:\n%s", heading, "\n".join(lines))
