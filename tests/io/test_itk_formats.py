import gzip
import os
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from medunet_monai.io import child_process
from medunet_monai.io.read import read_scan
from tests.io.files import AXIAL, FLIP, random_affine, refused, volume, write_metaimage, write_nrrd


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("name", "write"), [("é 1.NRRD", write_nrrd), ("é 1.mha", write_metaimage)])
def test_random_grids(tmp_path, name, write, seed):
    affine = random_affine(seed) @ np.diag([1, (-1) ** seed, 1, 1])
    scan = read_scan(write(tmp_path / name, volume(), affine))
    assert np.array_equal(scan.voxels[0], volume()) and scan.voxels.dtype == np.uint16
    assert np.allclose(scan.affine, affine, atol=1e-4)
    assert scan.oriented and scan.calibrated and not scan.notes


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "i4", "u4", "i8", "f4", "f8"])
def test_number_types(tmp_path, dtype):
    data = volume(dtype=dtype) - (0 if dtype[0] == "u" else 50)
    assert np.array_equal(read_scan(write_nrrd(tmp_path / "a.nrrd", data)).voxels[0], data)


def test_frames(tmp_path):
    data = volume((7, 6, 5, 2))
    scan = read_scan(write_nrrd(tmp_path / "a.nrrd", data, extra="kinds: domain domain domain list\n"))
    assert np.array_equal(scan.voxels, np.moveaxis(data, -1, 0)) and np.allclose(scan.affine, AXIAL)
    assert '"time"' in refused(write_nrrd(tmp_path / "b.nrrd", data, extra="kinds: domain domain domain time\n"))


@pytest.mark.parametrize("length", [420, 420_000])
def test_compressed_nrrd_is_whole_or_refused(tmp_path, length):
    data = volume((7, 6, length // 84))
    path, raw = write_nrrd(tmp_path / "a.nrrd", data), data.tobytes("F")
    head, packed = path.read_bytes().removesuffix(raw).replace(b"raw", b"gzip"), gzip.compress(raw, 0)
    path.write_bytes(head + packed)
    assert np.array_equal(read_scan(path).voxels[0], data)
    for damaged in (packed[:-30], packed[:150] + bytes(8) + packed[158:]):
        path.write_bytes(head + damaged)
        assert "damaged" in refused(path)


def test_spaces_and_units(tmp_path):
    units = 'space units: "um" "um" "um"\n'
    scan = read_scan(write_nrrd(tmp_path / "a.nrrd", volume(), FLIP @ AXIAL, units, "left-posterior-superior"))
    assert np.allclose(scan.affine[:3], AXIAL[:3] / 1000)


@pytest.mark.parametrize(
    ("unit", "size"), [("millimeters", 1), ("Centimetres", 10), ("meter", 1000), ("micrometers", 0.001), ("", 1)]
)
def test_units_spelled_out(tmp_path, unit, size):
    scan = read_scan(write_nrrd(tmp_path / "a.nrrd", volume(), extra=f'space units: "{unit}" "{unit}" "{unit}"\n'))
    assert scan.calibrated and np.allclose(scan.affine[:3], AXIAL[:3] * size)


def test_an_unknown_unit_is_not_taken_for_millimetres(tmp_path):
    scan = read_scan(write_nrrd(tmp_path / "a.nrrd", volume(), extra='space units: "px" "px" "px"\n'))
    assert not scan.calibrated and "unknown unit" in scan.notes[0]


@pytest.mark.parametrize("space", ["right anterior superior", "RightAnteriorSuperior"])
def test_spaces_spelled_out(tmp_path, space):
    scan = read_scan(write_nrrd(tmp_path / "a.nrrd", volume(), space=space))
    assert scan.oriented and np.allclose(scan.affine, AXIAL)


def test_no_space_swaps_sides(tmp_path):
    scan = read_scan(write_nrrd(tmp_path / "a.nrrd", volume(), np.diag([-1, 1, 1, 1]) @ AXIAL, space="LAS"))
    assert scan.oriented and np.allclose(scan.affine, AXIAL)
    assert not read_scan(write_nrrd(tmp_path / "a.nrrd", volume(), space="scanner-xyz")).oriented
    head = "NRRD0005\ntype: uint8\ndimension: 4\nsizes: 1 1 1 2\nspace: right-anterior-superior-time\nencoding: raw\n"
    (tmp_path / "a.nrrd").write_text(f"{head}space directions: (1,0,0,0) (0,1,0,0) (0,0,1,0) (0,0,0,1)\n\nab")
    scan = read_scan(tmp_path / "a.nrrd")
    assert not scan.oriented


def test_a_header_without_geometry_is_stated(tmp_path):
    scan = read_scan(write_nrrd(tmp_path / "a.nrrd", volume((7, 6)), space=None))
    assert (scan.oriented, scan.calibrated, scan.spatial_dims) == (False, False, 2)
    assert np.array_equal(scan.voxels[0, ..., 0], volume((7, 6)))


def test_detached_data_is_part_of_the_source(tmp_path):
    header = write_metaimage(tmp_path / "a.mhd", volume(), data_file="a.raw")
    scan = read_scan(tmp_path)
    assert scan.source.files == (header, tmp_path / "a.raw") and np.array_equal(scan.voxels[0], volume())
    (tmp_path / "a.raw").unlink()
    assert "data file is missing" in refused(header)


@pytest.mark.parametrize(("name", "write"), [("a.nrrd", write_nrrd), ("a.mha", write_metaimage)])
def test_truncated_and_oversized_files_are_refused_quietly(tmp_path, capfd, name, write):
    path = write(tmp_path / name, volume())
    content = path.read_bytes()
    path.write_bytes(content[:-20])
    assert "truncated" in refused(path)
    path.write_bytes(content.replace(b"7 6 5", b"9000 9000 9000"))
    assert "limit" in refused(path)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("damage", [None, "cut", "altered", "short"])
def test_compressed_metaimage_is_whole_or_refused(tmp_path, damage):
    path, raw = write_metaimage(tmp_path / "a.mha", volume()), volume().tobytes("F")
    packed = zlib.compress(raw[:-20] if damage == "short" else raw)
    fields = f"CompressedData = True\nCompressedDataSize = {len(packed)}\nElementDataFile".encode()
    packed = {"cut": packed[:-30], "altered": packed[:150] + bytes(8) + packed[158:]}.get(damage, packed)
    path.write_bytes(path.read_bytes().removesuffix(raw).replace(b"ElementDataFile", fields) + packed)
    if damage:
        assert "damaged" in refused(path)
    else:
        assert np.array_equal(read_scan(path).voxels[0], volume())


def test_threads_get_their_own_voxels(tmp_path):
    paths = [write_nrrd(tmp_path / f"{seed}.nrrd", volume(seed=seed)) for seed in range(12)]
    with ThreadPoolExecutor(4) as pool:
        for seed, scan in enumerate(pool.map(read_scan, paths)):
            assert np.array_equal(scan.voxels[0], volume(seed=seed))


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs a FIFO")
def test_a_hung_decoder_is_stopped_and_replaced(tmp_path, monkeypatch):
    os.mkfifo(tmp_path / "silent.nrrd")
    with monkeypatch.context() as patch, pytest.raises(child_process.DecodeError):
        patch.setattr(child_process, "DECODE_SECONDS", 0.1)
        child_process.describe("NrrdImageIO", tmp_path / "silent.nrrd")
    assert np.array_equal(read_scan(write_nrrd(tmp_path / "a.nrrd", volume())).voxels[0], volume())
