import gzip

import nibabel as nib
import numpy as np
import pytest
from isal import igzip
from PIL import Image

from medunet_monai.errors import OutputError
from medunet_monai.io.read import read_scan
from medunet_monai.io.write import label_suffix, probability_suffix, write_labels, write_probabilities, write_scan
from medunet_monai.scan import Scan
from tests.io.files import AXIAL, itk_affine, random_affine, save, slices, srows, volume, write_nifti


def labels_of(scan):
    return (scan.voxels % 5).astype(np.uint8)


@pytest.mark.parametrize(
    "options",
    [
        {"sform_code": 0},
        {"qform_code": 0, "sform_code": 4},
        {"qform_code": 0, "sform_code": 0},
        {"sform_code": 2, **srows(random_affine(2))},
        {"xyzt_units": 3, "scl_slope": 3, "scl_inter": 1, "order": ">"},
        {"pixdim": [1, 9, 9, 9, 2, 1, 1, 1]},
        {"kind": nib.Nifti2Header},
    ],
)
def test_nifti_geometry_is_copied_and_text_is_not(tmp_path, options):
    text = dict.fromkeys(("descrip", "aux_file", "intent_name"), b"SECRET")
    source = write_nifti(tmp_path / "a.nii", affine=random_affine(1), **text, **options)
    scan, path = read_scan(source), tmp_path / "new" / "a_seg.nii.gz"
    write_labels(labels_of(scan), scan, path)
    before, after = nib.load(source), nib.load(path)
    assert np.array_equal(after.dataobj, labels_of(scan)[0]) and after.get_data_dtype() == np.uint8
    assert type(after) is type(before) and np.array_equal(after.affine, before.affine)
    assert np.array_equal(after.get_qform(), before.get_qform())
    for field in ("qform_code", "sform_code", "xyzt_units", "pixdim", "srow_x", "srow_y", "srow_z"):
        assert np.array_equal(after.header[field], before.header[field])
    assert b"SECRET" not in gzip.decompress(path.read_bytes())
    if "kind" not in options:
        assert np.array_equal(itk_affine(path), itk_affine(source))


def test_extensions_are_dropped_and_bytes_repeat(tmp_path):
    image = nib.Nifti1Image(volume(), AXIAL)
    image.header.extensions.append(nib.nifti1.Nifti1Extension("comment", b"SECRET"))
    image.to_filename(tmp_path / "a.nii")
    scan = read_scan(tmp_path / "a.nii")
    for name in ("b.nii.gz", "c.nii.gz"):
        write_labels(labels_of(scan), scan, tmp_path / name)
    content = (tmp_path / "b.nii.gz").read_bytes()
    assert content == (tmp_path / "c.nii.gz").read_bytes() and content[4:8] == bytes(4)
    assert np.array_equal(scan.voxels[0], volume()) and b"SECRET" not in gzip.decompress(content)


@pytest.mark.parametrize("seed", range(20))
def test_nibabel_and_itk_place_other_formats_alike(tmp_path, seed):
    # Nearly a half turn, as most axial DICOM is, is where a quaternion is least exact.
    affine = random_affine(seed) if seed else nib.affines.from_matvec(nib.eulerangles.euler2mat(3e-4)) @ AXIAL
    if seed % 2:
        scan = Scan(voxels=volume()[None], affine=affine @ np.diag([1, 1, -1, 1]))
    else:
        scan = read_scan(save(tmp_path / "series", slices(affine=affine)))
    write_labels(labels_of(scan), scan, tmp_path / "a.nii.gz")
    assert np.allclose(nib.load(tmp_path / "a.nii.gz").affine, scan.affine, atol=2e-5, rtol=0)
    assert np.allclose(itk_affine(tmp_path / "a.nii.gz"), scan.affine, atol=2e-5, rtol=0)


@pytest.mark.parametrize(("stored", "written"), [((7, 6), 2), ((7, 6, 1), 3), ((7, 6, 5, 1), 3), ((7, 6, 5, 2), 4)])
def test_shapes(tmp_path, stored, written):
    scan = read_scan(write_nifti(tmp_path / "a.nii", volume(stored)))
    write_labels(scan.voxels * 3, scan, tmp_path / "b.nii.gz")
    assert np.array_equal(nib.load(tmp_path / "b.nii.gz").dataobj, volume(stored[:written]) * 3)


@pytest.mark.parametrize(("pages", "suffix"), [(1, "_seg.png"), (3, "_seg.tif")])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_pictures(tmp_path, pages, suffix, dtype):
    data = volume((6, 9, pages), np.uint8)
    first, *rest = (Image.fromarray(data[..., page]) for page in range(pages))
    first.save(tmp_path / "a.tif", save_all=True, append_images=rest)
    scan = read_scan(tmp_path / "a.tif")
    assert label_suffix(scan.source) == suffix
    write_labels(scan.voxels.astype(dtype), scan, tmp_path / suffix)
    with Image.open(tmp_path / suffix) as written:
        assert np.array_equal(written, data[..., 0])
    voxels = read_scan(tmp_path / suffix).voxels
    assert np.array_equal(voxels[0], data) and voxels.dtype == dtype

    path = tmp_path / probability_suffix(scan.source)
    write_probabilities(np.stack([255 - data, data]), scan, path)
    assert np.array_equal(read_scan(path).voxels[0], np.concatenate([255 - data, data], axis=2))


def test_probabilities(tmp_path):
    scan, scores = read_scan(write_nifti(tmp_path / "a.nii")), volume((3, 7, 6, 5), np.uint8)
    assert (label_suffix(scan.source), probability_suffix(scan.source)) == ("_seg.nii.gz", "_prob.nii.gz")
    write_probabilities(scores, scan, tmp_path / "p.nii.gz")
    assert np.allclose(nib.load(tmp_path / "p.nii.gz").get_fdata(), np.moveaxis(scores, 0, -1) / 255)


@pytest.mark.parametrize("oriented", [True, False])
def test_write_scan_round_trip(tmp_path, oriented):
    scan = Scan(voxels=volume((2, 7, 6, 5), np.float32) / 7, affine=random_affine(0), oriented=oriented)
    write_scan(scan, tmp_path / "a.nii")
    again = read_scan(tmp_path / "a.nii")
    assert np.array_equal(again.voxels, scan.voxels) and np.allclose(again.spacing, scan.spacing)
    assert again.oriented == oriented


def test_failures_leave_no_file(tmp_path, monkeypatch):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    scan = Scan(voxels=volume()[None], affine=AXIAL)
    with pytest.raises(OutputError, match="shape"):
        write_labels(labels_of(scan)[:, 1:], scan, tmp_path / "a.nii.gz")
    monkeypatch.setattr(igzip.IGzipFile, "write", full_disk)
    with pytest.raises(OutputError, match="No space"):
        write_labels(labels_of(scan), scan, tmp_path / "a.nii.gz")
    assert not list(tmp_path.iterdir())


def test_declared_label_values(tmp_path):
    scan = Scan(voxels=volume((1, 7, 6, 1)), affine=AXIAL)
    labels = scan.voxels.astype(np.int32) * 1000
    write_labels(labels, scan, tmp_path / "a.nii.gz")
    assert np.array_equal(nib.load(tmp_path / "a.nii.gz").dataobj, labels[0])
    with pytest.raises(OutputError, match="65,535"):
        write_labels(labels, scan, tmp_path / "a.png")


def test_a_rounded_quaternion_is_placed_as_itk_places_it(tmp_path):
    source = write_nifti(tmp_path / "a.nii", sform_code=0, quatern_b=0, quatern_c=0.708, quatern_d=0.708)
    scan = read_scan(source)
    write_labels(labels_of(scan), scan, tmp_path / "b.nii.gz")
    for affine in (scan.affine, nib.load(tmp_path / "b.nii.gz").affine, itk_affine(tmp_path / "b.nii.gz")):
        assert np.allclose(affine, itk_affine(source), atol=1e-3)
