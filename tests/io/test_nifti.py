import gzip
import itertools
import subprocess
import sys
import tracemalloc

import nibabel as nib
import numpy as np
import pytest
from PIL import Image

from medunet_monai.io.read import read_scan
from tests.io.files import AXIAL, random_affine, refused, srows, volume, write_nifti

SHIFTED = AXIAL + np.eye(4, k=3) * 7
MIRRORED = np.diag([-1, 1, 1, 1]) @ AXIAL


@pytest.fixture
def path(tmp_path):
    return tmp_path / "scan.nii"


def test_all_48_axis_orders_hold_the_same_anatomy(path):
    original = nib.Nifti1Image(volume(), AXIAL)
    expected = nib.as_closest_canonical(original)
    for order, signs in itertools.product(itertools.permutations(range(3)), itertools.product((1, -1), repeat=3)):
        original.as_reoriented(np.column_stack([order, signs])).to_filename(path)
        scan = read_scan(path)
        canonical = nib.as_closest_canonical(nib.Nifti1Image(scan.voxels[0], scan.affine))
        assert np.array_equal(canonical.dataobj, expected.dataobj)
        assert np.allclose(canonical.affine, expected.affine)
        assert scan.oriented


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"sform_code": 0, **srows(MIRRORED)}, AXIAL),
        ({"qform_code": 0, **srows(MIRRORED)}, MIRRORED),
        ({"qform_code": 0, "pixdim": [1, 9, 9, 0, 1, 1, 1, 1]}, AXIAL),
        ({"pixdim": [1, 9, 9, 9, 1, 1, 1, 1]}, AXIAL),
        ({"sform_code": 0, "pixdim": [0, 1.5, 2, 4, 1, 1, 1, 1]}, AXIAL),
        (srows(SHIFTED), SHIFTED),
        (srows(random_affine(1).round(2)), random_affine(1).round(2)),
        (srows(AXIAL + np.eye(4, k=1) * [0, 0, 1, 0]), AXIAL + np.eye(4, k=1) * [0, 0, 1, 0]),
        (srows(np.zeros((4, 4))), AXIAL),
        ({"quatern_b": 5}, AXIAL),
        ({"xyzt_units": 1 + 8}, np.diag([1e3, 1e3, 1e3, 1]) @ AXIAL),
        ({"xyzt_units": 3}, np.diag([1e-3, 1e-3, 1e-3, 1]) @ AXIAL),
    ],
)
def test_the_valid_form_gives_the_affine_in_mm(path, fields, expected):
    scan = read_scan(write_nifti(path, **fields))
    assert np.allclose(scan.affine, expected, atol=1e-5)
    assert scan.oriented and scan.calibrated


@pytest.mark.parametrize("fields", [srows(MIRRORED), {"qform_code": 0, "sform_code": 0}])
@pytest.mark.parametrize("slices", [1, 5])
def test_unknown_sides_are_stated(path, fields, slices):
    scan = read_scan(write_nifti(path, volume((7, 6, slices)), **fields))
    assert not scan.oriented and scan.calibrated and len(scan.notes) == 1
    assert np.allclose(scan.spacing, [1.5, 2, 4])


def test_no_voxel_size_is_stated(path):
    assert not read_scan(write_nifti(path, sform_code=0, pixdim=[1, 0, 0, 0, 0, 0, 0, 0])).calibrated


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"qform_code": 0, **srows(np.diag([1, 1, 0, 1]))}, "singular"),
        ({"qform_code": 0, **srows(AXIAL * np.nan)}, "singular"),
        ({"data": volume(dtype=np.complex64)}, "complex"),
        ({"data": np.full((3, 3, 3), np.nan)}, "every voxel"),
        ({"data": volume((2, 2, 2, 2, 2))}, "Split"),
        ({"data": volume((9,))}, "1 dimensions"),
        ({"dim": [3, 30000, 30000, 30000, 1, 1, 1, 1]}, "limit"),
        ({"dim": [3, 1000, 1000, 1000, 1, 1, 1, 1]}, "truncated"),
        ({"dim": [3, 7, 0, 5, 1, 1, 1, 1]}, "no voxels"),
        ({"magic": b"abc"}, "not a NIfTI"),
    ],
)
def test_refusals_name_the_file_and_cause(path, options, cause):
    message = refused(write_nifti(path, **options))
    assert "scan.nii" in message and cause in message


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-40], lambda data: data[:-8] + bytes(8), lambda data: b"", lambda data: b"<html>"]
)
def test_damaged_gzip_is_refused(path, damage):
    packed = path.with_suffix(".nii.gz")
    packed.write_bytes(damage(gzip.compress(write_nifti(path).read_bytes())))
    assert "export it again" in refused(packed)


@pytest.mark.parametrize("kind", [nib.Nifti1Header, nib.Nifti2Header])
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "u2", "i4", "i8", "f4", "f8"])
def test_number_types_are_kept_in_native_order(path, kind, order, dtype):
    voxels = read_scan(write_nifti(path, volume(dtype=dtype), kind=kind, order=order)).voxels
    assert voxels.dtype == np.dtype("f4" if dtype == "f8" else dtype)
    assert np.array_equal(voxels[0], volume()) and voxels.flags.writeable


@pytest.mark.parametrize(("slope", "factor", "offset"), [(2.5, 2.5, -100), (0, 1, 0), (np.nan, 1, 0), (-1, -1, -100)])
def test_scaling(path, slope, factor, offset):
    scan = read_scan(write_nifti(path, scl_slope=slope, scl_inter=-100))
    assert np.array_equal(scan.voxels[0], volume(dtype=float) * factor + offset)


@pytest.mark.parametrize(("scale", "offset"), [(1e300, 0), (1e-300, 0), (1, 1e12)])
def test_values_beyond_float32_stay_float64(path, scale, offset):
    data = volume(dtype=float) * scale + offset
    assert np.array_equal(read_scan(write_nifti(path, data)).voxels[0], data)


def test_non_finite_voxels_are_replaced_and_counted(path):
    data = volume(dtype=np.float32) + 5
    data[0, 0, :3] = np.nan, np.inf, -np.inf
    scan = read_scan(write_nifti(path, data))
    assert np.array_equal(scan.voxels[0], np.where(np.isfinite(data), data, 5))
    assert scan.notes[0].startswith("3 non-finite")


@pytest.mark.parametrize("name", ["a.b é [1].NII.GZ", "packed.nii", "unpacked.nii.gz"])
def test_names(path, name):
    content = write_nifti(path).read_bytes()
    path.with_name(name).write_bytes(content if "unpacked" in name else gzip.compress(content))
    assert np.array_equal(read_scan(str(path.with_name(name))).voxels[0], volume())


@pytest.mark.parametrize("kind", [nib.Nifti1Pair, nib.Nifti2Pair, nib.AnalyzeImage])
@pytest.mark.parametrize("given", ["pair.hdr", "pair.img", "."])
def test_pairs(tmp_path, kind, given):
    kind(volume(dtype=np.int16), AXIAL).to_filename(tmp_path / "pair.img")
    scan = read_scan(tmp_path / given)
    assert np.array_equal(scan.voxels[0], volume()) and np.allclose(scan.spacing, [1.5, 2, 4])
    assert scan.oriented == (kind is not nib.AnalyzeImage)


@pytest.mark.parametrize(
    ("stored", "shape", "dims"),
    [
        ((7, 6), (1, 7, 6, 1), 2),
        ((7, 6, 1), (1, 7, 6, 1), 3),
        ((7, 6, 5, 1, 1), (1, 7, 6, 5), 3),
        ((7, 6, 5, 3), (3, 7, 6, 5), 3),
        ((7, 6, 5, 1, 2), (2, 7, 6, 5), 3),
    ],
)
def test_shapes(path, stored, shape, dims):
    scan = read_scan(write_nifti(path, volume(stored)))
    assert (scan.voxels.shape, scan.spatial_dims) == (shape, dims)
    assert np.array_equal(np.moveaxis(scan.voxels, 0, -1).reshape(stored), volume(stored))


def test_2d_needs_no_third_axis(path):
    scan = read_scan(write_nifti(path, volume((7, 6)), qform_code=0, **srows(np.diag([2, 3, 0, 1]))))
    assert np.allclose(scan.affine, np.diag([2, 3, 1, 1]))


def test_rgb_voxels_are_channels(path):
    data = volume((7, 6, 5, 3), np.uint8)
    scan = read_scan(write_nifti(path, data.view([(name, "u1") for name in "RGB"])[..., 0]))
    assert np.array_equal(scan.voxels, np.moveaxis(data, -1, 0))


def test_reading_costs_little_more_than_the_array(path, monkeypatch):
    monkeypatch.setattr("medunet_monai.io.nifti.CHUNK_VOXELS", 2**14)
    write_nifti(path, volume((128, 128, 64), np.float64), order=">", scl_slope=2)
    tracemalloc.start()
    voxels = read_scan(path).voxels
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.25 * voxels.nbytes


def test_nifti_and_pictures_load_nothing_heavy(path):
    write_nifti(path)
    Image.new("L", (4, 4)).save(path.with_suffix(".png"))
    script = """
import sys
from medunet_monai.io import child_process, masks, read, write
for path in sys.argv[1:]:
    read.read_scan(path)
assert not {"itk", "torch", "monai"} & set(sys.modules) and child_process._itk.process is None
"""
    subprocess.run([sys.executable, "-c", script, path, path.with_suffix(".png")], check=True)
