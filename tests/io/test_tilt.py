import nibabel as nib
import numpy as np
import pytest

from medunet_monai.io.labels.grid import on_grid
from medunet_monai.io.read import read_scan
from medunet_monai.io.tilt import across_tilt
from medunet_monai.io.write import write_labels, write_probabilities
from tests.io.files import AXIAL, itk_affine, random_affine, save, shifted, slices, write_nifti

SHAPE = (7, 6, 5)


def tilted(seed):
    """The first drifts by exactly half a pixel, where rounding could go either way."""
    affine = random_affine(seed) if seed else AXIAL.astype(float)
    affine[:3, 2] += affine[:3, :2] @ (np.random.default_rng(seed).uniform(-2, 2, 2) if seed else (0, 0.5))
    return affine


@pytest.mark.parametrize("seed", range(8))
def test_itk_opens_a_tilted_series_labels_and_nothing_is_lost(tmp_path, seed):
    scan, path = read_scan(save(tmp_path / "series", slices(affine=tilted(seed)))), tmp_path / "seg.nii.gz"
    labels = np.arange(1, 211, dtype=np.uint8).reshape(1, *SHAPE)
    write_labels(labels, scan, path)
    image = nib.load(path)
    assert np.allclose(itk_affine(path), image.affine, atol=1e-4) and np.count_nonzero(image.dataobj) == labels.size
    places = nib.affines.apply_affine(np.linalg.solve(itk_affine(path), scan.affine), np.argwhere(labels[0]))
    assert np.array_equal(image.get_fdata()[tuple(places.round().astype(int).T)], labels.ravel())

    # Either file may be saved again in another axis order.
    turned = image.as_reoriented([[2, -1], [0, 1], [1, -1]])
    stored = np.asarray(turned.dataobj)
    assert np.array_equal(across_tilt(stored[None], turned.affine, scan.affine, SHAPE), labels)
    assert np.array_equal(across_tilt(labels[0], scan.affine, turned.affine, turned.shape), stored)
    for other in (shifted(turned.affine, 1, 1, 1), turned.affine @ np.diag([1, 1.5, 1, 1])):
        assert across_tilt(stored, other, scan.affine, SHAPE) is None


def test_rounded_cosines_are_no_tilt():
    rounded = random_affine(1).round(3)
    assert across_tilt(np.ones(SHAPE), rounded, shifted(random_affine(1), 0.4, 0, 0), SHAPE) is None


def test_a_tilted_label_map_is_scored_against_a_sheared_reference(tmp_path):
    scan = read_scan(save(tmp_path / "series", slices(affine=tilted(1))))
    write_labels(scan.voxels % 5, scan, tmp_path / "seg.nii.gz")
    reference = read_scan(write_nifti(tmp_path / "truth.nii", scan.voxels[0] % 5, tilted(1), qform_code=0))
    mask = read_scan(tmp_path / "seg.nii.gz")
    assert np.array_equal(on_grid(mask.voxels, mask, reference, tmp_path), reference.voxels)


def test_probabilities_share_the_grid_and_sum_to_one(tmp_path):
    scan = read_scan(save(tmp_path / "series", slices(affine=tilted(0))))
    write_probabilities(np.stack([np.full(SHAPE, value, np.uint8) for value in (55, 200)]), scan, tmp_path / "p.nii")
    assert np.allclose(nib.load(tmp_path / "p.nii").get_fdata().sum(axis=3), np.ones((7, 8, 5)))


def test_a_sheared_nifti_keeps_its_header(tmp_path):
    scan = read_scan(write_nifti(tmp_path / "a.nii", affine=tilted(0), qform_code=0))
    write_labels(scan.voxels, scan, tmp_path / "b.nii")
    assert np.array_equal(nib.load(tmp_path / "b.nii").affine, tilted(0))
