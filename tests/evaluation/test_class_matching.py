import numpy as np
import pytest

from medunet_monai.evaluation.folders import evaluate
from tests.datasets import label_forms as forms
from tests.datasets import writers as write
from tests.datasets.label_forms import AFFINE, NAMES

LABELS = forms.anatomy()
MASKS = forms.masks(LABELS)
OTHER_NUMBERS = np.array([0, 5, 2, 3, 1], np.uint8)[LABELS]
PERFECT = dict.fromkeys(NAMES[1:], 1)


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    root = tmp_path_factory.mktemp("set")
    slices = forms.series(root / "images/a", forms.image(LABELS))
    write.volume(root / "labels/a.nii.gz", LABELS, AFFINE)
    write.manifest(root, labels=NAMES)
    return root, slices


def dice(*paths, **options):
    evaluation = evaluate(*paths, **options)
    assert evaluation.complete, evaluation
    return {row.class_name: row.dice for row in evaluation.rows}


WRITERS = {
    "slicer": lambda to, slices: forms.slicer(to / "a.seg.nrrd", dict(reversed(MASKS.items())), crop=True),
    "SEG": lambda to, slices: forms.minimal_seg(to / "a_seg.dcm", MASKS, slices),
    "RTSTRUCT": lambda to, slices: forms.rtstruct(to / "a_rtstruct.dcm", MASKS, slices),
    "organs": lambda to, slices: forms.organ_files(to / "a", MASKS),
    "organs, deeper": lambda to, slices: forms.organ_files(to / "a/segmentations", MASKS),
    "record": lambda to, slices: forms.result(to, "a", LABELS, released=True),
}


@pytest.mark.parametrize("form", WRITERS)
def test_either_side_may_be_in_any_form(tmp_path, reference, form):
    path = WRITERS[form](tmp_path / "named", reference[1])
    names = ["background", "spleen", "Kidney_R", "Kidney_L", "gallbladder", "liver"]
    forms.result(tmp_path / "out", "a", OTHER_NUMBERS, names)
    for named in (tmp_path / "named", path):
        assert dice(named, reference[0]) == PERFECT
        assert dice(tmp_path / "out", named) == PERFECT


def test_bare_numbers_are_named_by_an_option_or_matched_aloud(tmp_path, reference):
    write.volume(tmp_path / "a.nii.gz", OTHER_NUMBERS, AFFINE)
    assert "--prediction_classes" in evaluate(tmp_path, reference[0]).problems[0]
    assert dice(tmp_path, reference[0], prediction_classes=["liver=5", "spleen=1"]) == {"liver": 1, "spleen": 1}
    write.manifest(tmp_path, labels={"background": 0, "spleen": 1, "kidney_right": 2, "kidney_left": 3, "liver": 5})
    assert dice(tmp_path, reference[0]) == PERFECT
    bare = write.volume(tmp_path / "bare/a.nii.gz", LABELS, AFFINE)
    assert "matched by number: 1 liver, 2 right kidney" in evaluate(bare, reference[0]).table()
    assert dice(bare, reference[0], classes=["kidney", "liver"]) == {"kidney": 1, "liver": 1}


def test_names_that_disagree_are_never_matched_by_number(tmp_path, reference):
    forms.result(tmp_path, "a", LABELS, ["background", "Leber", "Niere rechts", "Niere links", "Milz"])
    evaluation = evaluate(tmp_path, reference[0])
    assert not evaluation.rows and "none of the reference's" in evaluation.problems[0]
    evaluation = evaluate(tmp_path, reference[0], prediction_classes=["liver=Leber"])
    assert [(row.class_name, row.dice, row.pixel_accuracy) for row in evaluation.rows] == [("liver", 1, 1)]
    assert "Only in the reference, and not scored: right kidney, left kidney, spleen." in evaluation.table()


def test_both_sides_count_for_an_organ_without_one(tmp_path):
    forms.result(tmp_path / "out", "a", LABELS)
    unnamed = write.volume(tmp_path / "truth/a.nii", np.isin(LABELS, (2, 3)) * np.uint8(7), AFFINE)
    assert dice(tmp_path / "out", unnamed, classes=["kidney=7"]) == {"kidney": 1}


def test_a_segment_that_only_other_predictions_have_is_missed(tmp_path):
    for name, drawn in (("a", MASKS), ("b", {"liver": LABELS == 1})):
        forms.slicer(tmp_path / f"out/{name}.seg.nrrd", drawn)
        forms.result(tmp_path / "truth", name, LABELS)
    assert [row.dice for row in evaluate(tmp_path / "out", tmp_path / "truth").rows] == [1] * 5 + [0] * 3


def test_test_cases_can_be_scored_alone(tmp_path):
    for part in ("train", "test"):
        write.plain(tmp_path / "set" / part, {part: write.blocks()})
    write.picture(tmp_path / "out/test_seg.png", np.roll(write.blocks(), 2, axis=0))
    for fold in (None, "test"):
        assert dice(tmp_path / "out", tmp_path / "set", fold=fold) == {"foreground": 0.5}
    assert [evaluate(tmp_path / "out", tmp_path / "set", tolerance=t).rows[0].surface_dice for t in (0, 2)] == [0.4, 1]
