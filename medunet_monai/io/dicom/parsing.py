"""Parses a DICOM file up to its pixels, and reads little more of it than that."""

import io
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydicom import uid
from pydicom.dataset import Dataset
from pydicom.filereader import read_partial

from medunet_monai.io.archives import open_file
from medunet_monai.io.dicom.tags import Tags

MAX_HEADER_BYTES = 2**27
PIXEL_DATA = 0x7FE00010
_FIRST_READ = 2**15
_FIRST_PIXEL_TAG = 0x7FE00008  # FloatPixelData
_AFTER_UIDS = 0x00200012
_FIRST_TAG = 0x00030000
_DEFLATED = uid.DeflatedExplicitVRLittleEndian.encode()
_META_START = 144  # past the preamble, and the element that gives the length of the file's meta information


@dataclass(frozen=True, kw_only=True)
class PixelElement:
    tag: int
    offset: int  # of the value, in what `read_start` gives
    length: int
    vr: str | None


@dataclass(frozen=True, kw_only=True)
class Header:
    tags: Tags
    meta: Tags
    pixels: PixelElement | None  # None where the file has none, or breaks off before them
    deflated: bool = False


def read_header(path: Path, wanted: list[int] | None = None) -> Header:
    """All tags or the wanted ones. Of a damaged file it gives what comes before the damage, if that includes UIDs."""
    size = _FIRST_READ
    while True:
        start, deflated = read_start(path, size)
        parser = _Parser(start, _FIRST_PIXEL_TAG)
        is_all = len(start) < size or size >= MAX_HEADER_BYTES
        with suppress(Exception):  # pydicom raises many kinds where the bytes end early or make no sense
            header = parser.parse(wanted, deflated)
            if parser.stopped or is_all:
                return header
        if is_all or not parser.started:
            break
        size *= 8
    with suppress(Exception):
        identity = _Parser(start[:_FIRST_READ], _AFTER_UIDS).parse(wanted, deflated)
        return Header(tags=identity.tags, meta=identity.meta, pixels=None)
    return Header(tags=Tags(Dataset()), meta=Tags(Dataset()), pixels=None)


class _Parser:
    """One pass, which stops at a given tag. It works in memory, as pydicom asks for its position at every element."""

    def __init__(self, content: bytes, last_tag: int) -> None:
        self.file, self.last_tag = io.BytesIO(content), last_tag
        self.started = self.stopped = False
        self.pixels: PixelElement | None = None

    def parse(self, wanted: list[int] | None, deflated: bool) -> Header:
        # `force` admits old files, which have no preamble.
        dataset = read_partial(self.file, self._stops_at, force=True, specific_tags=wanted)  # type: ignore[arg-type]
        return Header(tags=Tags(dataset), meta=Tags(dataset.file_meta), pixels=self.pixels, deflated=deflated)

    def _stops_at(self, tag: int, vr: str | None, length: int) -> bool:
        tag = int(tag)
        self.started = True
        self.stopped = not _FIRST_TAG <= tag < self.last_tag  # a run of zeros would be read eight bytes at a time
        if self.stopped and _FIRST_PIXEL_TAG <= tag <= PIXEL_DATA:
            self.pixels = PixelElement(tag=tag, offset=self.file.tell(), length=length, vr=vr)
        return self.stopped


def read_start(path: Path, size: int) -> tuple[bytes, bool]:
    """A file's first bytes, and whether it is deflated.

    A deflated file is given as if it were plain, since pydicom would unpack all of it, however large that is.
    """
    with open_file(path) as file:
        start = file.read(min(size, _FIRST_READ))
        meta_end = _META_START + int.from_bytes(start[_META_START - 4 : _META_START], "little")
        if _DEFLATED not in start[: min(meta_end, 2**10)]:
            return start + file.read(size - len(start)), False
        plain = uid.ExplicitVRLittleEndian.encode().ljust(len(_DEFLATED), b"\0")
        content = bytearray(start[:meta_end].replace(_DEFLATED, plain))
        stream, packed = zlib.decompressobj(-zlib.MAX_WBITS), start[meta_end:]
        with suppress(zlib.error):  # what follows the damage then counts as missing
            while packed and len(content) < size and not stream.eof:
                content += stream.decompress(packed, size - len(content))
                packed = stream.unconsumed_tail or file.read(2**20)
        return bytes(content), True
