import numpy as np
import pytest

from medunet_monai.datasets.layouts import open_dataset
from medunet_monai.datasets.split import split
from medunet_monai.errors import InputError, OptionError
from medunet_monai.evaluation.folders import evaluate
from medunet_monai.evaluation.scoring import read_scores
from medunet_monai.io.discovery import find_sources
from medunet_monai.io.read import read_scan
from medunet_monai.io.write import label_suffix, write_labels
from tests.datasets import writers as write

TWO, THREE = write.blocks(2), write.blocks(3)
SHIFTED = np.roll(TWO, 1, axis=0)  # Dice 0.75 against TWO


def predict(inputs, outputs, segment):
    """Writes what `medunet predict` does, with `segment` in place of a network."""
    for source in find_sources(inputs).sources:
        scan = read_scan(source)
        write_labels(segment(scan).astype(np.uint8), scan, outputs / f"{source.name}{label_suffix(source)}")
        write.picture(outputs / f"{source.name}_preview.png", write.noise())
        for sidecar in ("_seg.dcm", "_prob.nii.gz"):
            (outputs / f"{source.name}{sidecar}").write_text("{}")
    return outputs


def dice(evaluation):
    assert not evaluation.problems
    return [row.dice for row in evaluation.rows]


@pytest.fixture(scope="module")
def chaos(tmp_path_factory):
    root = tmp_path_factory.mktemp("chaos") / "Train_Sets"
    write.chaos(root)
    return root


@pytest.mark.parametrize(
    ("level", "reference", "scored", "missing"),
    [
        ("..", "", 6, 0),
        ("MR", "", 6, 0),
        ("MR/2", "", 3, 3),
        ("MR/2", "MR/2", 3, 0),
        ("MR/2/T1DUAL", "MR", 2, 4),
        ("MR/2/T2SPIR/DICOM_anon", "", 1, 5),
        ("MR", "MR/2/T2SPIR/Ground", 1, 0),
    ],
)
def test_chaos_from_any_level(chaos, tmp_path, level, reference, scored, missing):
    evaluation = evaluate(predict(chaos / level, tmp_path, lambda scan: scan.voxels // 100), chaos / reference)
    assert dice(evaluation) == [1] * 4 * scored
    assert len(evaluation.missing) == missing
    assert evaluation.rows[-1].patient == "2"


@pytest.mark.parametrize("layout", ["plain", "same names", "chase"])
def test_segmented_masks_are_not_taken_for_predictions(tmp_path, layout):
    if layout == "chase":
        write.chase(tmp_path / "set", children=[1])
    else:
        write.plain(tmp_path / "set", {"a": TWO * 255, "b": TWO * 255}, suffix="_mask" * (layout == "plain"))
    first, second = open_dataset(tmp_path / "set").cases
    images = (*first.images, *second.images)
    out = predict(
        tmp_path / "set",
        tmp_path / "out",
        lambda scan: (SHIFTED if scan.source.path in images else TWO)[None, ..., None],
    )
    assert dice(evaluate(out, tmp_path / "set")) == [0.75, 0.75]
    next(out.rglob(f"{second.images[0].stem}_seg.png" if layout == "chase" else "images/b_seg.png")).unlink()
    evaluation = evaluate(out, tmp_path / "set")
    assert (dice(evaluation), evaluation.missing) == ([0.75], [second.name])


@pytest.mark.parametrize("name", ["a", "a_seg", "a_pred", "a_mask", "run/a"])
@pytest.mark.parametrize("scale", [1, 255, 63])
@pytest.mark.parametrize("reference", ["set", "set/masks", "set/masks/a_mask.png", "loose"])
def test_plain_masks(tmp_path, name, scale, reference):
    write.plain(tmp_path / "set", {"a": TWO * 255}, suffix="_mask")
    write.picture(tmp_path / "loose/a_mask.png", TWO > 0)
    write.picture(tmp_path / f"out/{name}.png", SHIFTED * scale)
    assert dice(evaluate(tmp_path / "out", tmp_path / reference)) == [0.75]


@pytest.mark.parametrize("predicted", [THREE, THREE * 100, (THREE == 2) * np.uint8(200)])
def test_predictions_hold_indices_or_the_reference_s_values(tmp_path, predicted):
    write.plain(tmp_path / "set", {"a": THREE * 100})
    assert dice(evaluate(write.picture(tmp_path / "other name.png", predicted), tmp_path / "set"))[1] == 1


def test_a_class_outside_the_reference(tmp_path):
    write.plain(tmp_path / "set", {"a": TWO})
    predicted = write.picture(tmp_path / "a.png", THREE)
    assert "holds class 2" in evaluate(predicted, tmp_path / "set").problems[0]
    assert dice(evaluate(predicted, write.picture(tmp_path / "loose.png", TWO))) == [1, 0]


def test_grids_are_compared_in_the_patient(tmp_path):
    labels = write.blocks(3, (12, 16, 3))
    mirror = np.array([[-1, 0, 0, 11], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
    for name in ("=flipped", "moved", "missing", "twice"):
        write.volume(tmp_path / f"reference/{name}.nii.gz", labels)
    write.volume(tmp_path / "out/=flipped_seg.nii.gz", labels[::-1], write.AFFINE @ mirror)
    write.volume(tmp_path / "out/moved_seg.nii.gz", labels, write.AFFINE + np.eye(4, k=3))
    write.volume(tmp_path / "out/twice_seg.nii.gz", labels)
    write.volume(tmp_path / "out/twice_seg.nii", labels)
    evaluation = evaluate(tmp_path / "out", tmp_path / "reference", output_dir=tmp_path / "scores")
    assert [(row.case, row.dice) for row in read_scores(tmp_path / "scores/scores.csv")] == [("=flipped", 1)] * 2
    assert evaluation.missing == ["missing"]
    assert "another grid" in evaluation.problems[0] and "Keep one" in evaluation.problems[1]
    assert "1 without a prediction, 2 problem(s)" in evaluation.table()
    assert "No prediction for missing." in (tmp_path / "scores/summary.md").read_text(encoding="utf-8")


def test_namesakes_never_borrow_each_other_s_predictions(tmp_path):
    write.plain(tmp_path / "set", {"p1/a": TWO, "p2/a": TWO})
    write.picture(tmp_path / "out/p2/a_seg.png", SHIFTED)
    assert evaluate(tmp_path / "out", tmp_path / "set").missing == ["p1/a"]
    assert "could belong to p1/a or p2/a" in evaluate(tmp_path / "out/p2", tmp_path / "set").problems[0]


def test_only_the_fold_is_expected(tmp_path):
    write.plain(tmp_path / "set", dict.fromkeys("abcde", TWO))
    (case,) = split(open_dataset(tmp_path / "set"), fold=2)[1]
    write.picture(tmp_path / f"out/{case.name}_seg.png", SHIFTED)
    for reference in ("set", "set/masks"):
        assert evaluate(tmp_path / "out", tmp_path / reference, fold=2).complete
    assert len(evaluate(tmp_path / "out", tmp_path / "set").missing) == 4


def test_drive_is_scored_inside_the_field_of_view(tmp_path):
    write.drive(tmp_path / "set")
    spilled = TWO.copy()
    spilled[:, 8:] = 1
    write.picture(tmp_path / "out/01_test_seg.png", spilled)
    (row,) = evaluate(tmp_path / "out", tmp_path / "set", fold="published").rows
    assert (row.dice, row.pixel_accuracy, row.hausdorff, row.unit) == (1, 1, 0, "px")


def test_a_stack_is_scored_by_page(tmp_path):
    write.pages(tmp_path / "set/train-volume.tif", [TWO * 255, SHIFTED * 255])
    write.pages(tmp_path / "set/train-labels.tif", [TWO * 255, TWO * 255])
    out = predict(tmp_path / "set", tmp_path / "out", lambda scan: scan.voxels > 0)
    assert dice(evaluate(out, tmp_path / "set")) == [1, 0.75]
    write.pages(out / "train-volume_seg.tif", [TWO, TWO, TWO])
    assert "3 pages" in evaluate(out, tmp_path / "set").problems[0]


def test_folders_of_chaos_slices_are_one_volume(tmp_path):
    for number in range(3):
        write.picture(tmp_path / f"Ground/liver_GT_{number:03}.png", TWO > 0)
        write.picture(tmp_path / f"Segmentation/results{number + 9}.png", (SHIFTED if number else TWO) * 63)
    (row,) = evaluate(tmp_path / "Segmentation", tmp_path / "Ground", spacing=(0.5, 0.5, 2)).rows
    assert (row.dice, row.mssd, row.unit) == (pytest.approx(2.5 / 3), 0.5, "mm")


def test_slices_take_their_geometry_from_the_dicom_beside_them(chaos, tmp_path):
    for number in range(3):
        write.picture(tmp_path / f"results{number}.png", np.roll(write.blocks(5) == 1, number + 1, axis=0))
    (row,) = evaluate(tmp_path, chaos / "CT/1/Ground").rows
    assert (row.dice, row.hausdorff, row.unit) == (0.75, 1.5, "mm")


def test_bad_arguments(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        evaluate(tmp_path / "typo", tmp_path)
    with pytest.raises(InputError, match="no label maps"):
        evaluate(tmp_path, tmp_path)
    with pytest.raises(OptionError, match="spacing"):
        evaluate(tmp_path, tmp_path, spacing=(1, 0))


def test_the_organisers_sample_gives_their_figures(real_data):
    folder = real_data("chaos_scoring")
    (row,) = evaluate(folder / "Segmentation", folder / "Ground", spacing=(0.7265625, 0.7265625, 2)).rows
    assert np.round([row.dice, row.ravd, row.assd, row.mssd], 3).tolist() == [0.978, 0.665, 0.734, 14]
