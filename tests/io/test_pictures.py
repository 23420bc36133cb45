import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from medunet_monai.io.masks import read_mask
from medunet_monai.io.read import read_scan
from tests.io.files import refused, volume

GREY = volume((6, 9), np.uint8) * 2
COLOUR = volume((6, 9, 3), np.uint8)
MASK = GREY > 120


def saved(path, image, **options):
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(path, **options)
    return path


def png(path, width, height, depth, kind, rows):
    chunks = {b"IHDR": struct.pack(">IIBBBBB", width, height, depth, kind, 0, 0, 0), b"IDAT": zlib.compress(rows)}
    parts = (struct.pack(">I", len(v)) + k + v + struct.pack(">I", zlib.crc32(k + v)) for k, v in chunks.items())
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(parts))
    return path


@pytest.mark.parametrize(
    ("extension", "mode"),
    [
        *((extension, mode) for extension in ("png", "TIF") for mode in ("L", "LA", "RGB", "RGBA", "P")),
        *(("bmp", mode) for mode in ("L", "RGB", "P")),
        ("gif", "L"),
    ],
)
def test_grey_is_one_channel_however_stored(tmp_path, extension, mode):
    scan = read_scan(saved(tmp_path / f"a.{extension}", Image.fromarray(GREY).convert(mode)))
    assert np.array_equal(scan.voxels, GREY[None, ..., None]) and scan.voxels.flags.writeable
    assert (scan.spatial_dims, scan.calibrated, scan.oriented) == (2, False, False)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "CMYK"])
def test_colour(tmp_path, mode):
    scan = read_scan(saved(tmp_path / "a.tif", Image.fromarray(COLOUR).convert(mode)))
    assert np.array_equal(scan.voxels[..., 0], COLOUR.transpose(2, 0, 1))


@pytest.mark.parametrize(("name", "dtype"), [("a.png", "<u2"), ("a.tif", "<u2"), ("a.tif", ">u2"), ("a.tif", "f4")])
def test_deep_grey(tmp_path, name, dtype):
    data = (GREY * 200.0).astype(dtype)
    voxels = read_scan(saved(tmp_path / name, data)).voxels
    assert np.array_equal(voxels[0, ..., 0], data) and voxels.dtype.isnative


@pytest.mark.parametrize("stored", [GREY, GREY.astype(np.uint16) * 256, MASK])
def test_white_is_zero(tmp_path, stored):
    path = saved(tmp_path / "a.tif", stored)
    black_is_zero, white_is_zero = (struct.pack("<HHIH", 262, 3, 1, value) for value in (1, 0))
    path.write_bytes(path.read_bytes().replace(black_is_zero, white_is_zero))
    assert np.array_equal(read_mask(path).voxels[0, ..., 0], ~stored * (255 if stored.dtype == bool else 1))


@pytest.mark.parametrize("extension", ["png", "tif", "jpg"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(tmp_path, extension, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = read_scan(saved(tmp_path / f"plain.{extension}", GREY)).voxels[0, ..., 0]
    flips = [stored, stored[:, ::-1], stored[::-1, ::-1], stored[::-1]]
    displayed = [*flips, stored.T, np.rot90(stored, -1), stored[::-1, ::-1].T, np.rot90(stored)][orientation - 1]
    assert np.array_equal(read_scan(saved(tmp_path / f"a.{extension}", GREY, exif=exif)).voxels[0, ..., 0], displayed)


def test_pages_are_slices(tmp_path):
    data = volume((6, 9, 3), np.uint8)
    first, *rest = (Image.fromarray(data[..., page]) for page in range(3))
    scan = read_scan(saved(tmp_path / "a.tif", first, save_all=True, append_images=rest))
    assert np.array_equal(scan.voxels[0], data) and scan.spatial_dims == 3
    options = {"save_all": True, "append_images": rest}
    assert "channels" in refused(saved(tmp_path / "b.tif", first, description="ImageJ=1\nchannels=3\n", **options))
    assert "animation" in refused(saved(tmp_path / "c.gif", first, **options))
    assert "page 2" in refused(saved(tmp_path / "d.tif", first, save_all=True, append_images=[Image.new("L", (2, 2))]))


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_damaged_and_oversized_pictures(tmp_path):
    path = saved(tmp_path / "a.png", COLOUR)
    path.write_bytes(path.read_bytes()[:-60])
    assert "truncated" in refused(path)
    for side in (13_000, 100_000):
        assert "limit" in refused(png(path, side, side, 8, 0, b""))


def test_16_bit_colour_is_never_silently_flattened(tmp_path):
    bright = png(tmp_path / "a.png", 1, 1, 16, 2, b"\0" + struct.pack(">3H", 65535, 512, 256))
    assert read_scan(bright).voxels.ravel().tolist() == [255, 2, 1]
    assert "16-bit" in refused(bright, read_mask)
    assert "16-bit" in refused(png(tmp_path / "b.png", 1, 1, 16, 2, b"\0" + struct.pack(">3H", 200, 9, 1)))


@pytest.mark.parametrize("extension", ["png", "gif", "tif", "bmp"])
def test_masks_give_displayed_values_and_palette_indices(tmp_path, extension):
    white_first = Image.fromarray((~MASK).astype(np.uint8))
    white_first.putpalette([255, 255, 255, 0, 0, 0])
    scan = read_mask(saved(tmp_path / f"a.{extension}", white_first))
    assert np.array_equal(scan.voxels[0, ..., 0], MASK * 255)
    assert np.array_equal(scan.palette_indices[0, ..., 0], ~MASK)
    assert np.array_equal(read_mask(saved(tmp_path / f"b.{extension}", MASK)).voxels[0, ..., 0], MASK * 255)


def test_a_mask_drawn_in_alpha(tmp_path):
    rgba = np.zeros((*MASK.shape, 4), np.uint8)
    rgba[..., 3] = MASK * 255
    scan = read_mask(saved(tmp_path / "a.png", rgba))
    assert np.array_equal(scan.voxels[0, ..., 0], MASK * 255) and scan.palette_indices is None


@pytest.mark.parametrize("name", ["a.jpg", "renamed.png"])
def test_jpeg_masks_are_refused(tmp_path, name):
    assert "JPEG" in refused(saved(tmp_path / name, GREY, format="JPEG"), read_mask)
