"""Reads pictures as a viewer displays them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageFile, ImageOps, TiffImagePlugin

from medunet_monai.io.refusals import check_shape, refusal, refusing
from medunet_monai.scan import Scan, Source

MAX_PIXELS = 150_000_000  # of one page; under the size at which Pillow gives up
MAX_PAGES = 10_000
_DECODERS = ("PNG", "JPEG", "TIFF", "GIF", "BMP")
_NEW_SUBFILE_TYPE = 254
_TOO_LARGE = f"has more than the limit of {MAX_PIXELS:,} pixels. Crop it or cut it into tiles."


def read_picture(source: Source, *, as_mask: bool = False) -> Scan:
    path = source.path
    with _opened(path) as image:
        if as_mask and image.format in ("JPEG", "MPO"):
            raise refusal(path, "is a JPEG, whose compression alters label values. Save masks as PNG.")
        pages = _pages(image, path)
        scan = Scan(voxels=np.empty(0), affine=np.eye(4), calibrated=False, oriented=False, source=source)
        scan.spatial_dims = 2 if len(pages) == 1 else 3
        indices = []
        for position, page in enumerate(pages):
            image.seek(page)
            pixels = _displayed(image, path, scan.notes, pages=len(pages), as_mask=as_mask)
            if position == 0:
                stack = np.empty((len(pages), *pixels.shape), pixels.dtype.newbyteorder("="))
            elif pixels.shape[:2] != stack.shape[1:3] or pixels.dtype.name != stack.dtype.name:
                raise refusal(path, f"page {page + 1} differs from the first in size or type. Save the pages apart.")
            elif pixels.shape[2] > stack.shape[3]:
                check_shape(path, (len(pages), *pixels.shape))
                stack = stack.repeat(3, axis=3)
            stack[position] = pixels
            if as_mask and image.mode == "P":
                indices.append(np.asarray(image))
    scan.voxels = stack.transpose(3, 1, 2, 0)
    scan.notes = list(dict.fromkeys(scan.notes))
    if len(indices) == len(pages):
        scan.palette_indices = np.stack(indices, axis=-1)[None]
    return scan


def count_pages(path: Path) -> int:
    with _opened(path) as image:
        return len(_pages(image, path))


@contextmanager
def _opened(path: Path) -> Iterator[ImageFile.ImageFile]:
    with refusing(path, "a PNG, JPEG, TIFF, GIF or BMP picture"), path.open("rb") as file:
        try:
            with Image.open(file, formats=_DECODERS) as image:
                yield image
        except Image.DecompressionBombError as error:
            raise refusal(path, _TOO_LARGE) from error


def _pages(image: Image.Image, path: Path) -> list[int]:
    """The frames that are slices. A JPEG's further frames and a TIFF's reduced ones are only previews."""
    if not isinstance(image, TiffImagePlugin.TiffImageFile):
        if image.format != "MPO" and getattr(image, "is_animated", False):
            raise refusal(path, "is an animation. Save its frames as pictures, or as a multi-page TIFF.")
        return [0]
    description = str(image.tag_v2.get(TiffImagePlugin.IMAGEDESCRIPTION, ""))
    pages = []
    for page in range(MAX_PAGES + 1):
        try:
            image.seek(page)
        except EOFError:
            break
        if not image.tag_v2.get(_NEW_SUBFILE_TYPE, 0) & 1:
            pages.append(page)
    else:
        raise refusal(path, f"has more than the limit of {MAX_PAGES:,} pages. Split it.")
    # ImageJ and OME files lay channels and time points out as pages too, and say so in the description.
    sizes = {axis: int(size) for axis, size in re.findall(r'\b(channels|slices|frames|Size[CZT])="?(\d+)', description)}
    several = {axis for axis, size in sizes.items() if size > 1 and (axis != "SizeC" or image.mode != "RGB")}
    if len(pages) > 1 and (len(several) > 1 or several & {"channels", "SizeC"}):
        raise refusal(path, "its pages mix channels or time points with slices. Save one stack per file.")
    return pages or [0]


def _displayed(image: ImageFile.ImageFile, path: Path, notes: list[str], *, pages: int, as_mask: bool) -> np.ndarray:
    """The current page as (rows, columns, 1 or 3)."""
    if image.width * image.height > MAX_PIXELS:
        raise refusal(path, _TOO_LARGE)
    check_shape(path, (image.height, image.width, len(image.getbands()), pages))
    deep_colour = len(image.getbands()) > 1 and any(re.search(r";16[BLN]", str(tile.args)) for tile in image.tile)
    white_is_zero = getattr(image, "tag_v2", {}).get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == 0
    if image.getexif().get(0x0112, 1) in range(2, 9):
        notes.append("The picture was turned as its EXIF orientation asks.")
    ImageOps.exif_transpose(image, in_place=True)

    if image.mode in ("1", "L"):  # Pillow has resolved white-is-zero for these
        return np.asarray(image.convert("L"))[..., None]
    if image.mode[0] in "IF":
        pixels = np.asarray(image)[..., None]
        if white_is_zero:
            return -pixels if image.mode == "F" else ~pixels
        return pixels

    rgba = np.asarray(image.convert("RGBA"))
    colour, alpha = rgba[..., :3], rgba[..., 3:]
    if deep_colour:  # Pillow keeps only the upper 8 bits
        if as_mask or colour.max() < 32:
            raise refusal(path, "is 16-bit colour, whose low values would be lost. Save it as 8-bit, or as grey.")
        notes.append("16-bit colour was read at 8 bits.")
    if as_mask and alpha.min() < alpha.max() and (colour == colour[0, 0]).all():
        return alpha  # one ink on a transparent sheet
    is_grey = all(np.array_equal(colour[..., 0], colour[..., channel]) for channel in (1, 2))
    return colour[..., :1] if is_grey else colour
