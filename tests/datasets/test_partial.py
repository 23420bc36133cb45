import numpy as np
import pytest

from medunet_monai.datasets.check import check_dataset
from medunet_monai.datasets.classes import with_classes, without_unmarked
from medunet_monai.datasets.layouts import open_dataset
from medunet_monai.errors import DatasetError, OptionError
from tests.datasets import label_forms as forms
from tests.datasets import writers as write
from tests.datasets.label_forms import AFFINE, NAMES

LABELS = forms.anatomy()
MASKS = forms.masks(LABELS)
VALUES = {name: index for index, name in enumerate(NAMES)}


def maps(root, labels=LABELS, *, cases="a", **fields):
    for name in cases:
        write.volume(root / f"images/{name}.nii", forms.image(LABELS), AFFINE)
        write.volume(root / f"labels/{name}.nii", labels, AFFINE)
    write.manifest(root, **fields)
    return root


def organs(root, **cases):
    for name, masks in cases.items():
        write.volume(root / f"images/{name}.nii", forms.image(LABELS), AFFINE)
        forms.organ_files(root / "labels" / name, masks)
    return root


def read(root, **options):
    return [case.read() for case in check_dataset(open_dataset(root, **options), root / ".cache").cases]


@pytest.mark.parametrize("value", [5, 255])
def test_the_ignore_label_is_unknown_and_no_class(tmp_path, value):
    write.manifest(maps(tmp_path, np.where(LABELS == 2, np.uint8(value), LABELS)), labels=VALUES | {"ignore": value})
    (case,) = read(tmp_path)
    assert open_dataset(tmp_path).class_names == NAMES
    np.testing.assert_array_equal(case.known, LABELS != 2)
    np.testing.assert_array_equal(case.labels, LABELS * (LABELS != 2))


def test_a_lacking_file_is_unknown_and_an_empty_one_absent(tmp_path):
    organs(tmp_path, a=MASKS, b={"liver": LABELS == 1, "spleen": LABELS > 9})
    assert [case.unknown_classes for case in read(tmp_path)] == [set(), {2, 3}]
    write.manifest(tmp_path, labelled="all")
    assert [case.unknown_classes for case in read(tmp_path)] == [set(), set()]


def test_a_case_declares_its_classes_slices_and_modality(tmp_path):
    facts = {"b.nii": {"Labeled": ["kidney"], "labelled slices": [1, 2], "modality": "ct", "patient": "a"}}
    write.manifest(maps(tmp_path, cases="ab"), labels=VALUES, modality="MRI", cases=facts)
    whole, part = read(tmp_path)
    assert (whole.scan.modality, part.scan.modality, part.unknown_classes) == ("MR", "CT", {1, 4})
    assert part.known.all(axis=(0, 1)).tolist() == [False, True, True, False, False]
    np.testing.assert_array_equal(part.labels, LABELS * np.isin(LABELS, (2, 3)) * part.known)
    assert {case.patient for case in open_dataset(tmp_path).cases} == {"a"}
    write.manifest(tmp_path, cases={"c": {}})
    with pytest.raises(DatasetError, match="names 'c', which is not in the set"):
        open_dataset(tmp_path)


@pytest.mark.parametrize(("axis", "kept"), [(2, [1, 3]), (1, [3, 6, 9, 10]), (0, [2, 5, 8])])
def test_skipped_slices_are_noticed(tmp_path, caplog, axis, kept):
    known = np.zeros(LABELS.shape, bool)
    np.moveaxis(known, axis, 0)[kept] = True
    (case,) = read(maps(tmp_path, LABELS * known))
    np.testing.assert_array_equal(case.known, known)
    assert "the others count as unknown" in caplog.text
    write.manifest(tmp_path, labelled_slices="all")
    assert read(tmp_path)[0].known is None


def test_flat_lesions_are_no_skipped_slices_unless_that_is_declared(tmp_path):
    lesions = np.zeros_like(LABELS)
    lesions[2:8, 2:8, 0] = lesions[10:16, 9:15, 2] = lesions[3:9, 12:18, 4] = 1
    assert read(maps(tmp_path, lesions))[0].known is None
    write.manifest(tmp_path, labelled_slices="marked")
    assert read(tmp_path)[0].known.all(axis=(0, 1)).tolist() == [True, False, True, False, True]


@pytest.mark.parametrize(
    ("classes", "names", "places"),
    [
        (["Spleen", "1"], ["Spleen", "liver"], [0, 2, 0, 0, 1]),
        ("kidney,liver", ["kidney", "liver"], [0, 2, 1, 1, 0]),
        (["kidneys=kidney_left+2"], ["kidneys"], [0, 0, 1, 1, 0]),
        ({"solid": ["liver", "spleen"]}, ["solid"], [0, 1, 0, 0, 1]),
        (["Milz=spleen", "*"], [*NAMES[1:4], "Milz"], [0, 1, 2, 3, 4]),
    ],
)
def test_classes_are_selected_renamed_and_merged(tmp_path, classes, names, places):
    write.manifest(maps(tmp_path / "option"), labels=VALUES)
    write.manifest(maps(tmp_path / "declared"), labels=VALUES, classes=classes)
    for dataset in (open_dataset(tmp_path / "option", classes=classes), open_dataset(tmp_path / "declared")):
        assert dataset.class_names == ("background", *names)
        np.testing.assert_array_equal(dataset.cases[0].read().labels, np.array(places)[LABELS])


@pytest.mark.parametrize(
    ("classes", "message"),
    [
        (["lung"], "no class 'lung'"),
        (["a=1", "b=1"], "in two classes"),
        (["a="], "incomplete"),
        (["1+2"], "needs a name"),
    ],
)
def test_bad_choices(tmp_path, classes, message):
    with pytest.raises(OptionError, match=message):
        open_dataset(maps(tmp_path), classes=classes)


def test_a_merged_class_needs_all_its_parts_but_one_of_its_names(tmp_path):
    other_site = {"Leber": LABELS == 1, "left kidney": LABELS == 3}
    write.manifest(organs(tmp_path, a=MASKS, b=other_site), classes=["liver=liver+Leber", "*"])
    _, case = read(tmp_path, classes=["liver", "kidney"])
    assert case.unknown_classes == {2}
    np.testing.assert_array_equal(case.labels, LABELS == 1)


def test_a_class_that_is_not_chosen_hides_nothing(tmp_path):
    organs(tmp_path, a={"liver": LABELS == 1, "target": np.roll(LABELS == 4, -8, axis=(0, 1))})
    np.testing.assert_array_equal(read(tmp_path, classes=["liver"])[0].labels, LABELS == 1)


def test_a_region_that_overlaps_no_other_is_one_class(tmp_path):
    write.manifest(maps(tmp_path), labels={"background": 0, "liver": 1, "kidney": [2, 3], "spleen": 4})
    assert open_dataset(tmp_path).class_names == ("background", "liver", "kidney", "spleen")
    np.testing.assert_array_equal(read(tmp_path)[0].labels, np.array([0, 1, 2, 2, 3])[LABELS])


def test_scans_without_labels(tmp_path):
    write.volume(tmp_path / "a.nii", LABELS, AFFINE)
    with pytest.raises(DatasetError, match="no labelled set"):
        open_dataset(tmp_path)
    for declared, unknown in ((False, {1, 2, 3, 4}), (True, set())):
        write.manifest(tmp_path, holds_none=declared, model_labelled=True)
        dataset = check_dataset(open_dataset(tmp_path, allow_unlabelled=True), tmp_path / ".cache")
        (case,) = with_classes(dataset, NAMES).cases
        assert (dataset.holds_none, dataset.unlabelled, case.model_labelled) == (declared, not declared, True)
        assert case.read().unknown_classes == unknown and not case.read().labels.any()


def test_the_digest_follows_the_masks(tmp_path):
    before, after = (
        check_dataset(open_dataset(maps(tmp_path / "set", labels)), tmp_path / "cache").cases[0]
        for labels in (LABELS, forms.anatomy(1))
    )
    assert before.digest != after.digest and before.image_digest == after.image_digest


def test_one_set_of_several_may_lack_chosen_classes(tmp_path):
    organs(tmp_path, a={"Leber": LABELS == 1, "left kidney": LABELS == 3})
    classes = ["spleen", "liver=liver+Leber", "kidney=left kidney+right kidney"]
    assert open_dataset(tmp_path, classes=classes, skip_lacking=True).class_names == ("background", "liver")


def test_a_class_that_the_whole_set_never_marks_can_be_made_unknown(tmp_path):
    write.manifest(maps(tmp_path, LABELS * (LABELS > 1)), labels=VALUES)
    dataset = without_unmarked(check_dataset(open_dataset(tmp_path), tmp_path / ".cache"))
    case = with_classes(dataset, NAMES).cases[0].read()
    assert case.unknown_classes == {1}
    np.testing.assert_array_equal(case.labels, LABELS * (LABELS > 1))
