import numpy as np
import pytest

from medunet_monai.datasets.check import check_dataset
from medunet_monai.datasets.layouts import open_dataset
from medunet_monai.datasets.split import split
from medunet_monai.errors import DatasetError
from tests.datasets import writers as write

TWO, THREE = write.blocks(2), write.blocks(3)
BLACK, WHITE, RED, GREEN = [0, 0, 0], [255, 255, 255], [255, 0, 0], [0, 255, 0]


def painted(labels, *colours):
    return np.array(colours, np.uint8)[labels]


BINARY = {
    "ones": TWO,
    "white": TWO * 255,
    "one bit": TWO > 0,
    "sixteen bits": TWO.astype(np.uint16) * 65535,
    "palette": (TWO, [BLACK, WHITE]),
    "white first": (1 - TWO, [WHITE, BLACK]),
    "blank palette": (TWO, [BLACK, BLACK]),
    "rgb": painted(TWO, BLACK, WHITE),
    "red": painted(TWO, BLACK, RED),
}


def assert_labels(folder, expected):
    dataset = open_dataset(folder)
    assert len(dataset.class_names) == expected.max() + 1
    for case in dataset.cases:
        assert np.array_equal(case.read().labels[..., 0], expected), case.name


@pytest.mark.parametrize("masks", [*({name: mask} for name, mask in BINARY.items()), {"grey": TWO * 128}, BINARY])
def test_binary_encodings_agree(tmp_path, masks):
    write.plain(tmp_path, masks)
    assert_labels(tmp_path, TWO)


@pytest.mark.parametrize(
    "mask",
    [
        THREE,
        THREE * 127,
        painted(THREE, BLACK, GREEN, RED),
        painted(THREE, WHITE, GREEN, RED),
        (THREE, [BLACK, RED, GREEN]),
        ((THREE + 1) % 3, [RED, BLACK, GREEN]),
    ],
)
def test_encodings_of_several_classes_agree(tmp_path, mask):
    write.plain(tmp_path, {"a": mask})
    assert_labels(tmp_path, THREE)


def test_a_class_keeps_its_index_in_masks_that_lack_the_others(tmp_path):
    write.plain(tmp_path, {"a": TWO * 255, "b": TWO * 128})
    assert [case.read().labels.max() for case in open_dataset(tmp_path).cases] == [2, 1]


@pytest.mark.parametrize(
    ("labels", "mask"),
    [
        (["background", "disc", "cup"], THREE * 100),
        ({"background": 0, "disc": 1, "cup": 2}, (THREE, [BLACK, RED, GREEN])),
        ({"background": "#ffffff", "cup": "#FF0000", "disc": "#00ff00"}, painted(THREE, WHITE, GREEN, RED)),
    ],
)
def test_classes_can_be_named(tmp_path, labels, mask):
    write.plain(tmp_path, {"a": mask})
    write.manifest(tmp_path, labels=labels)
    assert open_dataset(tmp_path).class_names == ("background", "disc", "cup")
    assert_labels(tmp_path, THREE)


@pytest.mark.parametrize("shades", [[40, 90, 200], range(256)])
def test_smoothed_edges_are_not_classes(tmp_path, shades):
    smoothed = write.blocks(2, (12, 256)) * 255
    smoothed[8, : len(shades)] = shades
    write.plain(tmp_path, {"clean": TWO * 255, "smoothed": smoothed})
    with pytest.raises(DatasetError, match=r"^\S*smoothed.png: holds \d+.*outside the set's classes \(0, 255\)"):
        check_dataset(open_dataset(tmp_path), tmp_path / "cache")


@pytest.mark.parametrize(
    ("image", "label"),
    [
        ("a.jpg", "a_mask.png"),
        ("a.b.png", "A.b-seg.PNG"),
        ("img_1.png", "img_1_segmentation.tif"),
        ("img0001.png", "label0001.png"),
        ("a_img.png", "a_gt.png"),
        ("images/é.png", "e\u0301.png"),
    ],
)
def test_names_pair(tmp_path, image, label):
    write.picture(tmp_path / "wrapped/Images" / image, write.noise())
    write.picture(tmp_path / "wrapped/Labels" / label, TWO)
    (tmp_path / "wrapped/Labels/._a.png").write_text("litter")
    assert_labels(tmp_path, TWO)


def test_subfolders_are_patients(tmp_path):
    for name in ("p1/t1", "p1/t2", "p2/t1"):
        write.volume_pair(tmp_path / f"images/{name}.nii.gz", tmp_path / f"labels/{name}.nii.gz")
    assert [case.patient for case in open_dataset(tmp_path).cases] == ["p1", "p1", "p2"]


@pytest.mark.parametrize("pattern", ["{part}/{kind}/{name}.png", "{kind}/{part}/{name}.png"])
def test_train_and_val_folders_are_the_published_split(tmp_path, pattern):
    for part, name in (("train", "a"), ("train", "b"), ("val", "a")):
        for kind in ("images", "masks"):
            write.picture(tmp_path / pattern.format(part=part, kind=kind, name=name), TWO)
    sides = split(open_dataset(tmp_path))
    assert [[case.patient for case in side] for side in sides] == [["train/a", "train/b"], ["val/a"]]


def test_numbered_slices_are_held_out_in_blocks(tmp_path):
    write.plain(tmp_path, dict.fromkeys(range(15), TWO))
    assert [case.name for case in split(open_dataset(tmp_path), fold=3)[1]] == ["9", "10", "11"]


def test_a_dicom_image_takes_a_picture_as_its_mask(tmp_path):
    write.dicom(tmp_path / "images/a.dcm", TWO, 0)
    write.picture(tmp_path / "masks/a.png", TWO)
    labelled = open_dataset(tmp_path).cases[0].read()
    assert np.array_equal(labelled.labels, labelled.scan.voxels[0])


def test_two_label_folders_are_ambiguous(tmp_path):
    write.plain(tmp_path, {"a": TWO}, "labels")
    write.plain(tmp_path, {"a": TWO}, "masks")
    with pytest.raises(DatasetError, match="both labels and masks"):
        open_dataset(tmp_path)
