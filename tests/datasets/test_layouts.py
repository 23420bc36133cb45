import numpy as np
import pytest

from medunet_monai.datasets.check import check_dataset
from medunet_monai.datasets.layouts import open_dataset
from medunet_monai.datasets.split import split
from medunet_monai.errors import DatasetError
from tests.datasets import writers as write


def names(cases):
    return [case.name for case in cases]


@pytest.fixture(scope="module")
def download(tmp_path_factory):
    root = tmp_path_factory.mktemp("chaos")
    write.chaos(root / "CHAOS_Train_Sets/Train_Sets")
    write.chaos(root / "CHAOS_Test_Sets/Test_Sets", patients=("11",), masks=False)
    write.chaos(root / "__MACOSX/Train_Sets", patients=("3",))
    return root


@pytest.mark.parametrize(
    "level", ["", "CHAOS_Train_Sets", "CHAOS_Train_Sets/Train_Sets", "CHAOS_Train_Sets/Train_Sets/MR"]
)
def test_chaos_opens_as_mr_from_any_level(download, level):
    dataset = open_dataset(download / level)
    assert [case.patient for case in dataset.cases] == ["1"] * 3 + ["2"] * 3
    assert [case.sequence for case in dataset.cases[:3]] == ["T2-SPIR", "T1 in-phase", "T1 out-of-phase"]
    assert (dataset.modality, dataset.licence) == ("MR", "cc-by-nc-sa-4.0")


@pytest.mark.parametrize(
    ("level", "modality", "classes"), [("", None, 5), ("", "ct", 2), ("CHAOS_Train_Sets/Train_Sets/CT", None, 2)]
)
def test_chaos_masks_lie_on_their_slices(download, level, modality, classes):
    dataset = open_dataset(download / level, modality=modality)
    assert len(dataset.class_names) == classes
    for case in dataset.cases:
        labelled = case.read()
        assert np.array_equal(labelled.labels, labelled.scan.voxels[0] // 100)
        assert labelled.labels.max() == classes - 1


def test_chaos_lists_bad_and_missing_masks(tmp_path):
    write.chaos(tmp_path / "set", patients=("1",))
    (tmp_path / "set/MR/1/T1DUAL/Ground/IMG-0002-00002.png").unlink()
    for number in (1, 3):
        write.picture(tmp_path / f"set/MR/1/T2SPIR/Ground/IMG-0002-0000{number}.png", write.blocks() * 90)
    with pytest.raises(DatasetError, match=r"(?s)3 problems.*00003.png: holds 90.*00001.png.*2 masks for 3 slices"):
        check_dataset(open_dataset(tmp_path / "set"), tmp_path / "cache")


@pytest.mark.parametrize("test_labels", [True, False])
def test_drive(tmp_path, test_labels):
    write.drive(tmp_path / "DRIVE", test_labels)
    dataset = open_dataset(tmp_path)
    assert dataset.title == "DRIVE"
    assert names(case for case in dataset.cases if case.test) == ["01_test"] * test_labels
    for labelled in (case.read() for case in dataset.cases):
        assert np.array_equal(labelled.labels[..., 0], write.blocks())
        assert labelled.field_of_view.sum() == 12 * 8


def test_chase_keeps_both_eyes_together_and_takes_the_first_observer(tmp_path):
    write.chase(tmp_path)
    dataset = open_dataset(tmp_path)
    assert names(split(dataset)[1]) == ["Image_11L", "Image_11R"]
    assert len(split(dataset, fold=0)[1]) == 2
    assert np.array_equal(dataset.cases[0].read().labels[..., 0], write.blocks())


def test_isic_ignores_superpixels_and_splits_as_published(tmp_path):
    for part, name in (("Training", "ISIC_01"), ("Validation", "ISIC_02"), ("Test_v2", "ISIC_03")):
        write.picture(tmp_path / f"ISIC-2017_{part}_Data/ISIC-2017_{part}_Data/{name}.jpg", write.noise((12, 16, 3)))
        write.picture(tmp_path / f"ISIC-2017_{part}_Data/{name}_superpixels.png", write.noise())
        write.picture(tmp_path / f"ISIC-2017_{part}_Part1_GroundTruth/{name}_segmentation.png", write.blocks() * 255)
    assert list(map(names, split(open_dataset(tmp_path)))) == [["ISIC_01"], ["ISIC_02"]]


@pytest.mark.parametrize(
    ("image", "label", "title"),
    [("train-volume.tif", "train-labels.tif", "ISBI 2012"), ("images/a.tif", "labels/a.tif", "a stack of pictures")],
)
def test_one_stack_gives_a_case_for_each_page(tmp_path, image, label, title):
    write.pages(tmp_path / image, [write.noise(seed=page) for page in range(10)])
    write.pages(tmp_path / label, [np.roll(write.blocks(), page) * 255 for page in range(10)])
    dataset = open_dataset(tmp_path)
    assert dataset.title == title
    assert names(split(dataset, fold=1)[1]) == ["slice 2", "slice 3"]
    labelled = dataset.cases[3].read()
    assert np.array_equal(labelled.scan.voxels[0, ..., 0], write.noise(seed=3))
    assert np.array_equal(labelled.labels[..., 0], np.roll(write.blocks(), 3))


def test_unusable_folders_are_refused_at_once(tmp_path):
    def refused(path, message):
        with pytest.raises(DatasetError, match=message):
            open_dataset(path)

    refused(tmp_path / "typo", "does not exist")
    (tmp_path / ".DS_Store").touch()
    refused(tmp_path, "is empty")
    refused(write.picture(tmp_path / "a.png", write.noise()), "is a file")
    refused(tmp_path, "no labelled set")
    write.chase(tmp_path / "one")
    write.drive(tmp_path / "two")
    refused(tmp_path, r"several labelled sets \(one, two\)")


@pytest.mark.parametrize(
    ("name", "classes", "sides"),
    [
        ("chaos", 5, [36, 12]),
        ("hippocampus", 3, [178, 45]),
        ("isbi2012", 2, [24, 6]),
        ("chase_db1", 2, [20, 8]),
        ("skin", 2, [1600, 400]),
        ("isic2017_sample", 2, [4, 2]),
    ],
)
def test_public_sets_open_as_they_lie(real_data, name, classes, sides):
    dataset = open_dataset(real_data(name))
    assert np.unique(dataset.cases[0].read().labels).tolist() == list(range(classes))
    assert len(dataset.class_names) == classes
    assert [len(side) for side in split(dataset)] == sides
