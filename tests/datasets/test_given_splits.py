import json

import numpy as np
import pytest

from medunet_monai.datasets import split as splits
from medunet_monai.datasets.layouts import open_dataset
from medunet_monai.datasets.totalsegmentator import RELEASES
from medunet_monai.errors import DatasetError
from tests.datasets import writers as write


def sides(dataset, **options):
    parts = (*splits.split(dataset, **options), splits.test_cases(dataset))
    return ["".join(case.name.removesuffix("_0000")[-1] for case in part) for part in parts]


def nnunet(root, **parts):
    for ending, names in parts.items():
        for name in names:
            write.volume_pair(root / f"images{ending}/{name}_0000.nii", root / f"labels{ending}/{name}.nii")
    return root


@pytest.mark.parametrize("place", ["nnUNet_raw", "nnUNet_preprocessed"])
def test_splits_final_is_followed(tmp_path, caplog, place):
    root = nnunet(tmp_path / "nnUNet_raw/Dataset001", Tr="abcd", Ts="t")
    write.volume(root / "imagesTs/u_0000.nii", write.noise((12, 16, 3)))
    path = tmp_path / place / "Dataset001/splits_final.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps([{"train": ["a", "b", "t"], "val": ["c", "x"]}, {"Train": ["c"], "val": ["a"]}]))
    dataset = open_dataset(root)
    assert (sides(dataset), sides(dataset, fold=1), splits.fold_count(dataset)) == (
        ["ab", "c", "t"],
        ["c", "a", "t"],
        2,
    )
    assert "such as 'x'" in caplog.text and "such as 'd'" in caplog.text
    for text, message in (
        ('{"train": []}', "must list folds"),
        ('[{"train": ["a"], "val": ["z"]}]', "none of the set's cases"),
        ('[{"train": ["a", "b"], "val": ["a"]}]', "a on both sides"),
    ):
        path.write_text(text)
        with pytest.raises(DatasetError, match=message):
            open_dataset(root)


def test_auto3dseg_s_fold_keys_are_followed(tmp_path):
    def listed(name, **more):
        return {"image": f"imagesTr/{name}_0000.nii", "label": f"labelsTr/{name}.nii", **more}

    training = [listed("a", fold=0), listed("b", fold=1), listed("c", fold=1), listed("d", fold=-1)]
    path = nnunet(tmp_path, Tr="abcdt") / "my list.json"
    path.write_text(json.dumps({"training": training, "testing": [listed("t"), {"image": "unlabelled.nii"}]}))
    assert [sides(open_dataset(path), fold=fold) for fold in (0, 1)] == [["bcd", "a", "t"], ["ad", "bc", "t"]]


def test_test_cases_are_in_no_fold(tmp_path):
    for part, names in (("train", "abc"), ("test", "t")):
        write.plain(tmp_path / part, dict.fromkeys(names, write.blocks()))
    dataset = open_dataset(tmp_path)
    assert sorted(sides(dataset, fold=fold)[1] for fold in range(3)) == list("abc")
    assert sides(dataset, fold="all") == sides(dataset, fold="published") == ["abc", "", "t"]
    write.plain(tmp_path / "val", {"v": write.blocks()})
    assert sides(open_dataset(tmp_path)) == ["abc", "v", "t"]


def test_keys_in_any_case_are_read_and_unknown_ones_named(tmp_path, caplog):
    write.manifest(nnunet(tmp_path, Tr="a"), Labels={"a": 1, "b": 2}, LICENSE="CC0", lables=1, numTraining=1)
    dataset = open_dataset(tmp_path)
    assert (dataset.class_names, dataset.licence) == (("background", "a", "b"), "cc0-1.0")
    assert [message.split(": ")[1] for message in caplog.messages] == [
        "the key 'lables' is unknown, and has no effect. Did you mean \"labels\"?"
    ]


@pytest.mark.parametrize(
    ("modality", "scan", "count", "licence"), [("CT", "ct", 117, "cc-by-4.0"), ("MR", "mri", 50, "cc-by-nc-sa-2.0")]
)
def test_totalsegmentator(tmp_path, modality, scan, count, licence):
    organs, root = RELEASES[modality].class_names, tmp_path / "download/dataset_v2"
    labels = np.arange(125, dtype=np.uint8).reshape(5, 5, 5)
    for number in range(3):
        write.volume(root / f"s{number:04}/{scan}.nii.gz", labels)
        for value, organ in enumerate(organs[: 5 if number else None], 1):
            write.volume(root / f"s{number:04}/segmentations/{organ}.nii.gz", np.uint8(labels == value))
    table = "image_id;age;split\r\ns0000;60.0;train\r\ns0001;;val\r\ns0002;7;test\r\n"
    (root / "meta.csv").write_text(table, encoding="utf-8-sig")
    dataset = open_dataset(tmp_path)
    assert (len(dataset.class_names) - 1, dataset.modality, dataset.licence) == (count, modality, licence)
    assert sides(dataset) == ["0", "1", "2"]
    np.testing.assert_array_equal(dataset.cases[0].read().labels, labels * (labels <= count))
    assert open_dataset(tmp_path, classes=["liver", "spleen"]).label_values == (0, 5, 1)
    (root / "s0000").rename(root / "anna")
    assert open_dataset(tmp_path).credit is None


def test_amos_has_mr_among_its_ct(tmp_path):
    parts = {"training": ("Tr", 1, 507), "validation": ("Va", 8, 544)}
    lists = {
        part: [
            {kind: f"./{kind}s{ending}/amos_{number:04}.nii.gz" for kind in ("image", "label")} for number in numbers
        ]
        for part, (ending, *numbers) in parts.items()
    }
    for case in (case for cases in lists.values() for case in cases):
        write.volume_pair(tmp_path / case["image"], tmp_path / case["label"])
    labels = {"0": "background", "1": "spleen", "2": "arota"}
    write.manifest(
        tmp_path, modality={"0": "CT"}, labels=labels, test=[{"image": "./imagesTs/amos_0002.nii.gz"}], **lists
    )
    dataset = open_dataset(tmp_path)
    assert [case.read().scan.modality for case in dataset.cases] == ["CT", "MR", "CT", "MR"]
    assert (dataset.modality, dataset.licence, dataset.class_names[2]) == (None, "cc-by-sa-4.0", "aorta")
    assert sides(open_dataset(tmp_path, modality="mri")) == ["7", "4", ""]
