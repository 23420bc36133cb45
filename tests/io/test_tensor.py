import numpy as np
import pytest
import torch
from monai.data import MetaTensor
from monai.transforms import LoadImage
from PIL import Image

from medunet_monai.errors import InputError
from medunet_monai.io.read import read_scan
from medunet_monai.io.tensor import load_image, scan_to_tensor, tensor_to_scan
from tests.io.files import AXIAL, FLIP, random_affine, refused, save, slices, volume, write_nifti


def test_load_image(tmp_path):
    image = load_image(save(tmp_path / "series", slices()))
    assert image.dtype == torch.float32 and np.array_equal(image[0], volume()) and np.allclose(image.affine, AXIAL)
    assert (image.meta["modality"], image.meta["filename_or_obj"]) == ("MR", str(tmp_path / "series"))
    Image.new("RGB", (9, 6), "red").save(tmp_path / "a.png")
    picture = load_image(tmp_path / "a.png")
    assert picture.shape == (3, 6, 9) and not picture.meta["calibrated"] and "modality" not in picture.meta


def test_load_image_never_overflows(tmp_path):
    data = volume(dtype=float)
    assert "float32" in refused(write_nifti(tmp_path / "a.nii", data * 1e300), load_image)
    data[0, 0, 0] = 1e300
    image = load_image(write_nifti(tmp_path / "a.nii", data))
    assert image.isfinite().all() and np.array_equal(image[0, 1:], data[1:])


@pytest.mark.parametrize("shape", [(7, 6), (7, 6, 5), (7, 6, 5, 2)])
def test_round_trip_shares_memory(tmp_path, shape):
    scan = read_scan(write_nifti(tmp_path / "a.nii", volume(shape), sform_code=0, qform_code=0))
    again = tensor_to_scan(scan_to_tensor(scan))
    assert np.shares_memory(again.voxels, scan.voxels) and np.array_equal(again.voxels, scan.voxels)
    assert np.array_equal(again.affine, scan.affine) and again.voxels.dtype == np.uint16
    assert (again.oriented, again.spatial_dims, again.notes) == (False, scan.spatial_dims, scan.notes)


def test_monai_s_own_loader(tmp_path):
    path = write_nifti(tmp_path / "a.nii", affine=random_affine(0))
    scan = tensor_to_scan(LoadImage(ensure_channel_first=True)(path))
    assert np.array_equal(scan.voxels[0], volume()) and np.allclose(scan.affine, random_affine(0), atol=1e-4)
    assert scan.oriented and scan.calibrated
    assert np.array_equal(tensor_to_scan(LoadImage()(path)).voxels, scan.voxels)


def test_monai_s_loader_puts_frames_last_and_keeps_unset_forms(tmp_path):
    path = write_nifti(tmp_path / "a.nii", volume((3, 6, 5, 2)), sform_code=0, qform_code=0)
    scan = tensor_to_scan(LoadImage()(path))
    assert np.array_equal(scan.voxels, read_scan(path).voxels) and scan.calibrated and not scan.oriented


@pytest.mark.parametrize(
    ("shape", "channels", "expected"),
    [
        ((9, 8), 1, (1, 9, 8, 1)),
        ((3, 9, 8), 1, (3, 9, 8, 1)),
        ((7, 9, 8), 1, (1, 7, 9, 8)),
        ((7, 9, 8), 7, (7, 9, 8, 1)),
    ],
)
def test_axes_without_metadata(shape, channels, expected):
    scan = tensor_to_scan(MetaTensor(torch.ones(shape)), channels)
    assert scan.voxels.shape == expected and not scan.calibrated


def test_deploy_s_affine_is_ras_whatever_its_metadata_says():
    meta = {"affine": AXIAL, "nifti_affine_transform": AXIAL, "space": "LPS", "Modality": "CT"}
    scan = tensor_to_scan(MetaTensor(torch.ones(7, 6, 5), meta=meta))
    assert np.array_equal(scan.affine, AXIAL) and scan.modality == "CT"


def test_lps_and_2d_affines():
    lps = MetaTensor(torch.ones(1, 2, 2, 2), affine=FLIP @ AXIAL, meta={"space": "LPS"})
    assert np.array_equal(tensor_to_scan(lps).affine, AXIAL)
    flat = MetaTensor(torch.ones(1, 2, 2), affine=torch.tensor([[2.0, 0, 5], [0, 3, 6], [0, 0, 1]]))
    assert tensor_to_scan(flat).affine.tolist() == [[2, 0, 0, 5], [0, 3, 0, 6], [0, 0, 1, 0], [0, 0, 0, 1]]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_the_caller_s_tensor_is_not_changed(dtype):
    tensor = MetaTensor(torch.tensor([[[3, torch.nan], [4, 5]]], dtype=dtype, requires_grad=True))
    assert tensor_to_scan(tensor).voxels.ravel().tolist() == [3, 3, 4, 5] and tensor.isnan().sum() == 1


@pytest.mark.parametrize(
    ("tensor", "cause"),
    [
        (torch.ones(1, 2, 2), "no affine"),
        (MetaTensor(torch.ones(1, 1, 2, 2, 2)), "channel-first"),
        (MetaTensor(torch.ones(1, 0, 2)), "no voxels"),
        (MetaTensor(torch.ones(1, 2, 2, dtype=torch.complex64)), "complex"),
        (MetaTensor(torch.ones(1, 2, 2, 2), affine=torch.zeros(4, 4)), "singular"),
    ],
)
def test_refusals(tensor, cause):
    with pytest.raises(InputError, match=cause):
        tensor_to_scan(tensor)
