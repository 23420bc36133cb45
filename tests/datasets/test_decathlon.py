import json

import numpy as np
import pytest

from medunet_monai.datasets.check import check_dataset
from medunet_monai.datasets.layouts import open_dataset
from medunet_monai.errors import DatasetError
from tests.datasets import writers as write

LISTED = [{"image": "./imagesTr/a.nii.gz", "label": ".\\labelsTr\\a.nii.gz"}]
NUMBERED = {"0": "background", "2": "tumour", "1": "rognon é"}


def channel_files(folder, name="a", channels=(0, 1)):
    for channel in channels:
        write.volume(folder / f"imagesTr/{name}_{channel:04}.nii.gz", np.full((12, 16, 3), channel, np.uint8))
    write.volume(folder / f"labelsTr/{name}.nii.gz", write.blocks(3, (12, 16, 3)))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_decathlon(tmp_path, encoding):
    write.volume(tmp_path / "imagesTr/a.nii.gz", write.noise((12, 16, 3, 2)))
    write.volume(tmp_path / "labelsTr/a.nii.gz", write.blocks(3, (12, 16, 3)).astype(np.float32))
    fields = {"labels": NUMBERED, "modality": {"0": "T2", "1": "ADC"}, "training": LISTED, "licence": "CC-BY-SA 4.0"}
    text = json.dumps(fields, indent=1, ensure_ascii=False)
    (tmp_path / "dataset.json").write_text(text, encoding=encoding, newline="\r\n")
    dataset = open_dataset(tmp_path)
    assert dataset.class_names == ("background", "rognon é", "tumour")
    assert (dataset.modality, dataset.licence) == ("MR", "cc-by-sa-4.0")
    labelled = dataset.cases[0].read()
    assert labelled.scan.voxels.shape == (2, 12, 16, 3)
    assert np.array_equal(labelled.labels, write.blocks(3, (12, 16, 3)))


@pytest.mark.parametrize(
    "fields",
    [
        {"labels": NUMBERED, "training": LISTED},
        {"labels": {"background": 0, "kidney": 1, "tumour": 2}},
        {"labels": {"background": 0, "whole": [1, 2], "tumour": [2]}},
        {"dataset": {"a": {"images": [f"imagesTr/a_000{n}.nii.gz" for n in (0, 1)], "label": "labelsTr/a.nii.gz"}}},
    ],
)
def test_nnunet_channels_in_separate_files(tmp_path, fields):
    channel_files(tmp_path)
    write.manifest(tmp_path, channel_names={"0": "CT", "1": "PET"}, **fields)
    dataset = open_dataset(tmp_path)
    (case,) = dataset.cases
    assert (case.name, len(dataset.class_names), dataset.modality) == ("a", 3, None)
    assert case.read().scan.voxels[:, 0, 0, 0].tolist() == [0, 1]


def test_a_missing_channel_and_an_undeclared_value_are_listed(tmp_path):
    channel_files(tmp_path, "a")
    channel_files(tmp_path, "b", channels=(0, 2))
    channel_files(tmp_path, "c", channels=(1,))
    write.manifest(tmp_path, channel_names={"0": "T1", "1": "T2"}, labels={"background": 0, "organ": 1})
    with pytest.raises(DatasetError, match=r"(?s)a.nii.gz: holds 2, outside.*b_0000.*needs 2 channel.*c_0001"):
        check_dataset(open_dataset(tmp_path), tmp_path / "cache")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"labels": {"a": 1,}}', "valid JSON"),
        ("[]", "one object"),
        ('{"labels": {"1": "a", "1": "b"}}', "given twice"),
        ('{"labels": {"a": 1, "b": 1}}', "same value"),
        ('{"labels": {"1": "a", "2": "a"}}', "same name"),
        ('{"labels": {"a": -1}}', "whole number"),
        ('{"labels": {"background": 1, "a": 2}}', "0 as the background"),
        ('{"labels": ["background", "a"]}', "names 2 classes, but the masks hold 3"),
        ('{"training": [{"image": 3}]}', "cases with paths"),
    ],
)
def test_bad_manifests(tmp_path, text, message):
    channel_files(tmp_path)
    (tmp_path / "dataset.json").write_text(text)
    with pytest.raises(DatasetError, match=message):
        open_dataset(tmp_path)
