import shutil
import tracemalloc
from itertools import permutations, product

import nibabel as nib
import numpy as np
import pytest

from medunet_monai.datasets.check import check_dataset
from medunet_monai.datasets.layouts import open_dataset
from medunet_monai.datasets.phantom import phantom_set
from medunet_monai.errors import DatasetError
from tests.datasets import writers as write

LABELS = write.blocks(3, (12, 16, 3)) * np.array([1, 1, 0], np.uint8)


def checked(folder):
    return check_dataset(open_dataset(folder), folder / "cache")


def test_one_error_lists_every_bad_file(tmp_path):
    write.plain(tmp_path, {"good": write.blocks(), "small": write.blocks(shape=(8, 8)), "twice": write.blocks()})
    write.picture(tmp_path / "images/twice.jpg", write.noise())
    write.picture(tmp_path / "images/alone.png", write.noise())
    write.picture(tmp_path / "images/lossy.png", write.noise())
    write.picture(tmp_path / "masks/lossy.jpg", write.blocks())
    write.picture(tmp_path / "masks/broken.png", write.blocks())
    (tmp_path / "images/broken.png").write_text("no picture")
    with pytest.raises(DatasetError) as error:
        checked(tmp_path)
    lines = str(error.value).splitlines()[1:]
    expected = ["alone.png: has no label", "broken.png", "JPEG", "is 8×8", "twice.jpg", "twice.png"]
    assert all(part in line for part, line in zip(expected, lines, strict=True))


def test_a_label_in_any_axis_order_is_reoriented(tmp_path):
    label = nib.Nifti1Image(LABELS, write.AFFINE)
    for number, (axes, signs) in enumerate(product(permutations(range(3)), product((1, -1), repeat=3))):
        turned = label.as_reoriented(np.column_stack([axes, signs]))
        write.volume(tmp_path / f"labels/{number}.nii", np.asarray(turned.dataobj), turned.affine)
        write.volume(tmp_path / f"images/{number}.nii", write.noise(LABELS.shape))
    cases = checked(tmp_path).cases
    assert len(cases) == 48
    assert all(np.array_equal(case.read().labels, LABELS) for case in cases)


@pytest.mark.parametrize(
    ("labels", "affine", "message"),
    [
        (LABELS, write.AFFINE + np.eye(4, k=3), "another grid"),
        (LABELS, write.AFFINE @ np.diag([-1, 1, 1, 1]), "another grid"),
        (LABELS, write.AFFINE @ np.diag([1, 1.05, 1, 1]), "another grid"),
        (LABELS / 3, write.AFFINE, "fractions"),
        (LABELS.astype(np.int16) - 1, write.AFFINE, "from -1"),
        (np.stack([LABELS] * 2, axis=-1), write.AFFINE, "2 channels"),
        (LABELS * 0, write.AFFINE, "anything but background"),
    ],
)
def test_unfit_labels(tmp_path, labels, affine, message):
    write.volume(tmp_path / "images/a.nii", write.noise(LABELS.shape))
    write.volume(tmp_path / "labels/a.nii", labels, affine)
    with pytest.raises(DatasetError, match=message):
        checked(tmp_path)


def test_sided_classes_need_an_orientation(tmp_path):
    write.volume(tmp_path / "images/a.nii", write.noise(LABELS.shape), None)
    write.volume(tmp_path / "labels/a.nii", LABELS, None)
    write.manifest(tmp_path, labels=["background", "bright spot", "cleft"])
    checked(tmp_path)
    write.manifest(tmp_path, labels=["background", "kidney_left", "kidney_right"])
    with pytest.raises(DatasetError, match="which side is left"):
        checked(tmp_path)


def test_channel_counts_must_agree(tmp_path):
    for name in "abc":
        write.volume_pair(tmp_path / f"images/{name}.nii", tmp_path / f"labels/{name}.nii")
    write.volume(tmp_path / "images/a.nii", write.noise((12, 16, 3, 2)))
    with pytest.raises(DatasetError, match=r"a\.nii: is a scan with 2 channel"):
        checked(tmp_path)


def test_grey_pictures_among_colour_ones_become_colour(tmp_path):
    write.plain(tmp_path, {"a": write.blocks(), "b": write.blocks()})
    write.picture(tmp_path / "images/b.png", write.noise((12, 16, 3)))
    grey, colour = (case.read().scan.voxels for case in checked(tmp_path).cases)
    assert grey.shape == colour.shape == (3, 12, 16, 1)
    assert np.array_equal(grey[2, ..., 0], write.noise())


def test_volumes_come_from_the_cache_with_their_headers(tmp_path):
    write.volume_pair(tmp_path / "images/a.nii.gz", tmp_path / "labels/a.nii.gz")
    (case,) = checked(tmp_path).cases
    shutil.rmtree(tmp_path / "images")
    case.read().scan.voxels[:] = 0
    scan = case.read().scan
    assert np.array_equal(scan.voxels[0], write.noise((12, 16, 3)))
    assert np.array_equal(scan.header.get_best_affine(), write.AFFINE)
    assert scan.source.path.name == "a.nii.gz"


def test_memory_does_not_grow_with_the_cases(tmp_path):
    peaks = []
    for count in (2, 8, 32):
        tracemalloc.start()
        check_dataset(phantom_set(count), tmp_path)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]
