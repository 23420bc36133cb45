"""Opens files that may lie inside a zip file, without unpacking it.

A member's path goes on past the archive's name, as in export.zip/DICOM/IM1.
"""

import errno
import io
import os
import zipfile
import zlib
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from medunet_monai.io.names import is_junk, is_zip
from medunet_monai.io.refusals import MAX_VOXELS, refusal, refusing

MAX_MEMBERS = 500_000
MAX_MEMBER_BYTES = 4 * MAX_VOXELS + 2**28  # the largest case at 32 bits, with its header
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError)  # what reading a damaged member raises
_ENCRYPTED = 1  # a flag bit


def archive_of(path: Path) -> Path | None:
    """The zip file that `path` leads into, if any."""
    if ".zip" not in str(path).lower():
        return None
    return next((parent for parent in path.parents if is_zip(parent) and parent.is_file()), None)


def list_members(archive: Path) -> list[Path]:
    """The files in a zip file, in name order. Refuses one that cannot be read in place."""
    with refusing(archive, "a zip file"):
        _, members = _index(archive)
    if len(members) > MAX_MEMBERS:
        raise refusal(archive, f"holds more than the limit of {MAX_MEMBERS:,} files. Unpack it first.")
    for name, member in members.items():
        if member.flag_bits & _ENCRYPTED:
            raise refusal(archive, "is protected by a password. Unpack it first.")
        # Python unpacks the other methods without a bound on memory, or not at all.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise refusal(archive, "uses a compression that cannot be read in place. Unpack it first.")
        if member.file_size > MAX_MEMBER_BYTES:
            raise refusal(archive / name, f"unpacks to more than the limit of {MAX_MEMBER_BYTES:,} bytes. Split it.")
    return [archive / name for name in sorted(members)]


def open_file(path: Path) -> BinaryIO:
    """A plain file or a member of a zip file, for reading."""
    if (archive := archive_of(path)) is None:
        return path.open("rb")
    opened, member = _member(archive, path)
    return opened.open(member)  # type: ignore[return-value]


def file_stamp(path: Path) -> tuple[int, int]:
    """A file's size, and a number that changes when it is rewritten."""
    if (archive := archive_of(path)) is None:
        status = path.stat()
        return status.st_size, status.st_mtime_ns
    _, member = _member(archive, path)
    return member.file_size, member.CRC


def _member(archive: Path, path: Path) -> tuple[zipfile.ZipFile, zipfile.ZipInfo]:
    opened, members = _index(archive)
    if (member := members.get(PurePosixPath(*path.parts[len(archive.parts) :]))) is None:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    return opened, member


def _index(archive: Path) -> tuple[zipfile.ZipFile, dict[PurePosixPath, zipfile.ZipInfo]]:
    status = archive.stat()
    return _read_index(archive.absolute(), status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@lru_cache(maxsize=4)
def _read_index(archive: Path, size: int, *times: int) -> tuple[zipfile.ZipFile, dict[PurePosixPath, zipfile.ZipInfo]]:
    """Kept, since reading it again for each slice would be quadratic. `times` only renew the cache."""
    opened = zipfile.ZipFile(_UnheldFile(archive, size))
    members: dict[PurePosixPath, zipfile.ZipInfo] = {}
    for number, member in enumerate(opened.infolist()):
        # Case names come from these, so none may lead out of the output folder.
        stored = member.filename.replace("\\", "/")
        name = PurePosixPath(*(part.replace(":", "_") for part in stored.split("/") if part.strip(". ")))
        if name.parts and not stored.endswith("/") and not any(is_junk(Path(part)) for part in name.parts):
            members[name.with_name(f"{number}_{name.name}") if name in members else name] = member
    return opened, members


class _UnheldFile(io.RawIOBase):
    """A file that is open only during each read, so that Windows lets its owner move or delete it."""

    def __init__(self, path: Path, size: int) -> None:
        self.path, self.size, self.position = path, size, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self.position, self.size)[whence]
        if position < 0:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        self.position = position
        return position

    def read(self, size: int = -1) -> bytes:
        with self.path.open("rb") as file:
            file.seek(self.position)
            content = file.read(min(size, self.size))
        self.position += len(content)
        return content
