"""Adding a version to a repository on a hub."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from medunet_monai.store import cache
from medunet_monai.store.hub import LATEST, Address, HubError, client


def open_repo(api: Any, address: Address, *, public: bool) -> list[str]:
    """Create the repository if need be, and return its versions."""
    api.create_repo(address.repo, private=not public, exist_ok=True)
    private = api.model_info(address.repo).private
    if not public and not private:
        raise HubError(f"{address} is public, so anyone could fetch the bundle. Pass --public, or choose another name.")
    if public and private:
        raise HubError(f"{address} is private. Leave out --public, or make it public in its settings on the hub.")
    return [tag.name for tag in api.list_repo_refs(address.repo).tags]


def upload(api: Any, address: Address, files: Mapping[str, bytes], *, versions: Sequence[str]) -> None:
    """One commit, so the hub holds the whole new version or none of it."""
    library = client()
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


def next_version(own: str, versions: Sequence[str]) -> str:
    """The bundle's own version at first; from then on, the highest one's next minor version."""
    numbers = [(int(found[1]), int(found[2])) for v in versions if (found := re.fullmatch(r"(\d+)\.(\d+)\.\d+", v))]
    if not numbers:
        return "1.0.0" if own in versions else own
    major, minor = max(numbers)
    return f"{major}.{minor + 1}.0"
