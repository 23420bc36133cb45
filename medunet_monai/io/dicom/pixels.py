"""Reads the stored values of a DICOM file's frames: plain ones here, and compressed ones in a child process."""

import io
from collections.abc import Container, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
from pydicom import uid
from pydicom.encaps import generate_frames, parse_fragments

from medunet_monai.errors import InputError
from medunet_monai.io import child_process
from medunet_monai.io.archives import open_file
from medunet_monai.io.dicom.headers import Slice, Storage, read_slices
from medunet_monai.io.dicom.parsing import PIXEL_DATA, read_start
from medunet_monai.io.dicom.syntaxes import CODECS, PLAIN_SYNTAXES
from medunet_monai.io.refusals import EXPORT_AGAIN, refusal, refusing

_END_OF_FRAGMENTS = b"\xfe\xff\xdd\xe0"
_END_OF_JPEG = b"\xff\xd9"
_UNDEFINED_LENGTH = 2**32 - 1
_CHUNK = 2**20


def check_whole(path: Path) -> None:
    """Refuse an image file whose pixels are cut short or in a form that is not read. Nothing is decoded."""
    with refusing(path, "a DICOM image"):
        for _ in stored_frames(read_slices(path)[0]):
            pass


def stored_type(image: Slice) -> np.dtype:
    storage = image.storage
    if storage.element.tag != PIXEL_DATA or storage.bits_allocated not in (8, 16, 32):
        raise refusal(image.path, "its pixels are not 8, 16 or 32-bit integers. Convert the series with dcm2niix.")
    if not 1 <= storage.bits_stored <= storage.bits_allocated:
        raise refusal(image.path, f"is damaged: its pixel format is impossible. {EXPORT_AGAIN}")
    return np.dtype(f"{'i' if storage.signed else 'u'}{storage.bits_allocated // 8}")


def decode_frames(image: Slice, wanted: Container[int]) -> Iterator[tuple[int, np.ndarray]]:
    """The number and stored values of each wanted frame in the file of `image`."""
    storage = image.storage
    for number, frame in enumerate(stored_frames(image)):
        if number in wanted:
            values = _decompress(frame, image) if storage.syntax in CODECS else _unpack(frame, image)
            yield number, values.reshape(image.shape)


def stored_frames(image: Slice) -> Iterator[bytes]:
    """Each frame of the file of `image`, as it is stored."""
    storage = image.storage
    if storage.syntax and storage.syntax not in PLAIN_SYNTAXES and storage.syntax not in CODECS:
        raise refusal(image.path, "uses a compression that cannot be decoded here. Export it uncompressed.")
    size = image.shape[0] * image.shape[1] * stored_type(image).itemsize
    with _opened(image, size * storage.frames) as file:
        file.read(storage.element.offset)  # not a seek, after which a zip file's checksum goes unchecked
        if storage.syntax in CODECS:
            yield from _encapsulated_frames(file.read(), image)
            return
        if storage.element.length == _UNDEFINED_LENGTH:
            raise refusal(image.path, f"its pixels are compressed, though its header says not. {EXPORT_AGAIN}")
        for _ in range(storage.frames):
            if storage.element.length < size * storage.frames or len(frame := file.read(size)) < size:
                raise _truncated(image)
            yield frame
        spare = storage.element.length - size * storage.frames
        if spare > 1 and not _is_padding(file.read(min(spare, _CHUNK)), frame, image):
            raise refusal(image.path, f"holds more pixel data than its header describes. {EXPORT_AGAIN}")
        while file.read(2**16):  # reaching the end verifies that checksum
            pass


def _opened(image: Slice, pixel_bytes: int) -> BinaryIO:
    if not image.storage.deflated:
        return open_file(image.path)
    return io.BytesIO(read_start(image.path, image.storage.element.offset + pixel_bytes + _CHUNK)[0])


def _truncated(image: Slice) -> InputError:
    return refusal(image.path, f"is truncated: its pixel data is incomplete. {EXPORT_AGAIN}")


def _encapsulated_frames(content: bytes, image: Slice) -> Iterator[bytes]:
    try:
        last = parse_fragments(content)[1][-1]
    except (ValueError, IndexError) as error:
        raise _truncated(image) from error
    end = last + 8 + int.from_bytes(content[last + 4 : last + 8], "little")
    if not content.startswith(_END_OF_FRAGMENTS, end):
        raise _truncated(image)
    frames = generate_frames(content, number_of_frames=image.storage.frames)
    for _ in range(image.storage.frames):
        frame = next(frames, b"")
        # libjpeg would fill the rest of a short stream with grey.
        if not frame or (CODECS[image.storage.syntax] == "jpeg" and _END_OF_JPEG not in frame[-(2**10) :]):
            raise _truncated(image)
        yield frame


def _is_padding(spare: bytes, frame: bytes, image: Slice) -> bool:
    """Whether the bytes after the last frame are filler. They could instead mean that the stated size is wrong."""
    rows, columns = image.shape
    pixels, odd = divmod(image.storage.element.length // image.storage.frames, stored_type(image).itemsize)
    if len(set(spare)) > 1:
        return bool(odd or (pixels % rows and pixels % columns) or len(spare) < columns)
    if odd or pixels % rows or not columns < pixels // rows < rows * columns // 2:
        return True
    # A wider image would fill the data too, if it ended in black rows. Pixels resemble those a true row away.
    values = _unpack(frame, image).astype(np.float32)
    stated, wider = (np.abs(values[width:] - values[:-width]).mean() for width in (columns, pixels // rows))
    return bool(wider >= 0.75 * stated)


def _unpack(frame: bytes, image: Slice) -> np.ndarray:
    dtype = stored_type(image)
    if image.storage.syntax == uid.ExplicitVRBigEndian:
        word = max(dtype.itemsize, 2 if image.storage.element.vr == "OW" else 1)
        frame = np.frombuffer(frame, f"u{word}").byteswap().tobytes()
    return _stored_bits(np.frombuffer(frame, dtype.newbyteorder("<")), image.storage)


def _decompress(frame: bytes, image: Slice) -> np.ndarray:
    dtype, codec = stored_type(image), CODECS[image.storage.syntax]
    try:
        values = child_process.decompress(codec, frame, image.shape, dtype)
    except child_process.DecodeError as error:
        reason = f"its pixels ({uid.UID(image.storage.syntax).name}) are damaged or cannot be decoded."
        raise refusal(image.path, f"{reason} Export it uncompressed.") from error
    if codec == "jpeg2k" and values.dtype.kind == dtype.kind:  # it states its own depth and sign
        return values.astype(dtype, copy=False)
    return _stored_bits(values.astype(dtype, copy=False), image.storage)


def _stored_bits(values: np.ndarray, storage: Storage) -> np.ndarray:
    """Without what old scanners keep in the unused high bits, and with the sign carried through them."""
    unused = storage.bits_allocated - storage.bits_stored
    if not unused:
        return values
    return values << unused >> unused if storage.signed else values & (2**storage.bits_stored - 1)
