"""The same anatomy, stored in each way that people store it, gives the same labels and the same scores."""

import json
import shutil
from dataclasses import astuple

import numpy as np
import pytest

from medunet_monai.class_names import class_key
from medunet_monai.datasets.check import check_dataset
from medunet_monai.datasets.layouts import open_dataset
from medunet_monai.errors import DatasetError
from medunet_monai.evaluation.folders import evaluate
from medunet_monai.evaluation.scoring import score_case
from tests.datasets import label_forms as forms
from tests.datasets import writers as write
from tests.datasets.label_forms import AFFINE, NAMES

PATIENTS = {"p1": forms.anatomy(0), "p1_2": forms.anatomy(1)}
SPELLINGS = {"p1": NAMES, "p1_2": ("background", "Liver", "Kidney_R", "kidney_left", "spleen")}
SPARSE = np.array([0, 205, 420, 500, 850], np.int16)


def nifti(path, labels):
    write.volume(path, forms.image(labels), AFFINE)


def label_map(root, name, labels, drawn):
    nifti(root / f"images/{name}.nii.gz", labels)
    write.volume(root / f"labels/{name}.nii.gz", SPARSE[labels], AFFINE)
    write.manifest(root, labels=dict(zip(NAMES, SPARSE.tolist(), strict=True)))


def with_nifti(image, label):
    def writer(root, name, labels, drawn):
        nifti(root / image.format(name), labels)
        label(root, name, drawn)

    return writer


def with_series(image, label, form):
    def writer(root, name, labels, drawn):
        slices = forms.series(root / image.format(name), forms.image(labels))
        form(root / label.format(name, len(name)), drawn, slices)

    return writer


def organ_folders(root, name, drawn):
    for organ, mask in drawn.items():
        write.volume(root / f"labels/{organ}/{name}.nii.gz", mask * np.uint8(255), AFFINE)


def predicted(folder):
    def writer(root, name, labels, drawn):
        nifti(root / f"{'images' if folder == 'labels' else '../scans'}/{name}.nii.gz", labels)
        forms.result(root / folder, name, labels, released=name == "p1")

    return writer


FLAT, IN_FOLDER = "images/{}.nii.gz", "{}/mri.nii.gz"
FORMS = {
    "sparse label map": label_map,
    "slicer": with_nifti(FLAT, lambda to, name, drawn: forms.slicer(to / f"labels/{name}.seg.nrrd", drawn, crop=True)),
    "slicer beside": with_nifti(
        IN_FOLDER, lambda to, name, drawn: forms.slicer(to / name / "Segmentation.seg.nrrd", drawn, layers=True)
    ),
    "folder per case": with_nifti(FLAT, lambda to, name, drawn: forms.organ_files(to / "labels" / name, drawn)),
    "folder per organ": with_nifti(FLAT, organ_folders),
    "organ in name": with_nifti(FLAT, lambda to, name, drawn: forms.organ_files(to / "labels", drawn, name + "_{}")),
    "TotalSegmentator": with_nifti(
        IN_FOLDER, lambda to, name, drawn: forms.organ_files(to / name / "segmentations", drawn)
    ),
    "SEG by name": with_series("images/{}", "labels/{}.dcm", forms.minimal_seg),
    "SEG by reference": with_series("images/{}", "labels/1.2.{1}", forms.highdicom_seg),
    "SEG among the slices": with_series("images/{}", "images/{}/seg.dcm", forms.minimal_seg),
    "RTSTRUCT in a tree": with_series("archive/{}/MR", "archive/{}/RT/1.dcm", forms.rtstruct),
    "results as labels": predicted("labels"),
    "results alone": predicted(""),
}


def rolled(labels):
    return np.roll(labels, 1, axis=1)


def numbers(rows):
    return [astuple(row)[5:] for row in rows]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_labels_and_scores(tmp_path, form):
    root = tmp_path / "set"
    for step, (name, labels) in zip((1, -1), PATIENTS.items(), strict=True):
        FORMS[form](root, name, labels, dict(list(forms.masks(labels, SPELLINGS[name]).items())[::step]))
    dataset = check_dataset(open_dataset(root), tmp_path / "cache")
    assert list(map(class_key, dataset.class_names)) == list(map(class_key, NAMES))
    assert len({case.patient for case in dataset.cases}) == 2
    expected = []
    for case, labels in zip(dataset.cases, PATIENTS.values(), strict=True):
        labelled = case.read()
        np.testing.assert_array_equal(labelled.labels, labels)
        np.testing.assert_array_equal(labelled.scan.voxels[0], forms.image(labels))
        assert labelled.known is None and not labelled.unknown_classes
        expected += score_case(rolled(labels), labelled, NAMES)
        order = np.array([0, 4, 3, 2, 1], np.uint8)
        place = tmp_path / "out" / case.name
        forms.result(place.parent, place.name, order[rolled(labels)], [NAMES[index] for index in order])
    for reference in filter(lambda path: path.exists(), (root, root / "labels")):
        evaluation = evaluate(tmp_path / "out", reference)
        assert evaluation.complete
        np.testing.assert_allclose(numbers(evaluation.rows), numbers(expected), rtol=1e-5)
    assert dataset.label_values == (tuple(SPARSE) if form == "sparse label map" else ())


@pytest.mark.parametrize("seed", range(8))
def test_any_numbers_and_spellings_give_the_same_classes(tmp_path, seed):
    random, labels = np.random.default_rng(seed), forms.anatomy(seed)
    values = np.array([0, *random.choice(np.arange(1, random.choice([9, 3000])), 4, replace=False)], np.int16)

    def respelled(name):
        words = name.split()[:: random.choice([1, -1])]
        return random.choice([str.lower, str.upper, str.title])(random.choice(list(" _-")).join(words))

    names = dict(zip(map(respelled, NAMES), values.tolist(), strict=True))
    nifti(tmp_path / "set/images/a.nii", labels)
    write.volume(tmp_path / "set/labels/a.nii", values[labels], AFFINE)
    write.manifest(tmp_path / "set", labels={str(v): name for name, v in names.items()} if seed % 2 else names)
    dataset = open_dataset(tmp_path / "set", classes=NAMES[1:])
    np.testing.assert_array_equal(dataset.cases[0].read().labels, labels)
    assert (dataset.label_values or (0, 1, 2, 3, 4)) == tuple(values)

    order = np.array([0, *random.permutation(4) + 1], np.uint8)
    forms.result(tmp_path / "out", "a", order.argsort().astype(np.uint8)[labels], [respelled(NAMES[i]) for i in order])
    assert [row.dice for row in evaluate(tmp_path / "out", tmp_path / "set").rows if row.dice >= 0] == [1] * 4


def test_a_label_that_was_drawn_on_another_series_is_refused(tmp_path):
    for name, other in zip(PATIENTS, reversed(PATIENTS), strict=True):
        slices = forms.series(tmp_path / "set/images" / name, forms.image(PATIENTS[name]))
        forms.minimal_seg(tmp_path / f"set/labels/{other}.dcm", forms.masks(PATIENTS[name]), slices)
    with pytest.raises(DatasetError, match=r"p1\.dcm: was drawn on p1_2, not p1"):
        check_dataset(open_dataset(tmp_path / "set"), tmp_path / "cache")


def test_numbers_beside_names_need_declaring(tmp_path):
    root, labels = tmp_path / "set", PATIENTS["p1"]
    FORMS["slicer"](root, "a", labels, dict(reversed(forms.masks(labels).items())))
    label_map(root, "b", labels, None)
    first, second = check_dataset(open_dataset(root), tmp_path / "cache").cases
    assert first.digest == second.digest
    write.manifest(root, labels={"liver": 205})
    with pytest.raises(DatasetError, match="has spleen, left kidney, right kidney, which"):
        check_dataset(open_dataset(root), tmp_path / "cache")
    write.manifest(root)
    with pytest.raises(DatasetError, match=r"b\.nii\.gz: holds only numbers"):
        check_dataset(open_dataset(root), tmp_path / "cache")


def test_corrected_results_are_no_longer_model_labelled(tmp_path):
    labels, out = PATIENTS["p1"], tmp_path / "a/b/c/out"
    for name in ("edited", "saved by slicer", "untouched"):
        nifti(tmp_path / f"scans/{name}.nii.gz", labels)
        digest = "0" if name == "edited" else None
        forms.result(out, name, labels * (name == "edited"), labels_sha256=digest, licence="cc-by-nc-sa-4.0")
    forms.slicer(out / "saved by slicer_seg.seg.nrrd", {f"Segment_{n}": labels == n for n in (4, 3, 2, 1)})
    write.volume(out / "untouched_seg_edited1.nii.gz", labels, AFFINE)
    (out / "dataset.json").write_text(json.dumps({"scans": str(tmp_path / "scans")}))
    dataset = open_dataset(out)
    assert [case.model_labelled for case in dataset.cases] == [False, False, True]
    assert [np.array_equal(case.read().labels, labels) for case in dataset.cases] == [True, True, False]
    assert dataset.licence == "cc-by-nc-sa-4.0"


def test_a_zipped_study_may_hold_its_seg(tmp_path):
    labels = PATIENTS["p1"]
    forms.minimal_seg(tmp_path / "p1/seg/1", forms.masks(labels), forms.series(tmp_path / "p1/mr", forms.image(labels)))
    shutil.make_archive(tmp_path / "set/p1", "zip", tmp_path / "p1")
    (case,) = open_dataset(tmp_path / "set").cases
    np.testing.assert_array_equal(case.read().labels, labels)


def test_segments_with_default_names_keep_their_numbers(tmp_path):
    labels = PATIENTS["p1"]
    FORMS["slicer"](tmp_path, "a", labels, {"Segment_3": labels == 3, "Segment_2": labels == 2})
    dataset = open_dataset(tmp_path)
    assert dataset.unnamed
    np.testing.assert_array_equal(dataset.cases[0].read().labels, labels * np.isin(labels, (2, 3)))
