from dataclasses import astuple, replace

import numpy as np
import pytest

from medunet_monai.datasets.records import Case, LabelledScan
from medunet_monai.errors import InputError
from medunet_monai.evaluation.scoring import read_scores, score_case, write_scores
from medunet_monai.scan import Scan
from tests.datasets import writers as write

NAMES = ("background", "=liver", "absent")
LABELS = write.blocks(2, (12, 16, 3))
REFERENCE = LabelledScan(scan=Scan(voxels=LABELS[None], affine=write.AFFINE), labels=LABELS)


def test_a_shift_of_one_voxel():
    liver, absent = score_case(np.roll(LABELS, 1, axis=0), REFERENCE, NAMES)
    assert (liver.dice, liver.iou, liver.recall, liver.ravd) == (0.75, 0.6, 0.75, 0)
    assert (liver.hausdorff, liver.mssd, liver.unit) == (2, 2, "mm")
    assert liver.pixel_accuracy == pytest.approx(1 - 6 / 192)
    assert liver.mean_iou == pytest.approx((0.6 + 177 / 183) / 2)
    assert np.isnan([absent.dice, absent.hausdorff]).all()
    assert np.isnan(score_case(LABELS, REFERENCE, NAMES, surfaces=False)[0].hausdorff)


def test_scores_survive_their_file(tmp_path):
    case = Case(name='-a, "é"', patient="007", sequence="T2", read=None)
    rows = score_case(LABELS * 0, REFERENCE, NAMES, case=case)
    assert rows[0].hausdorff == np.inf
    write_scores(rows, tmp_path / "scores.csv")
    np.testing.assert_equal(list(map(astuple, read_scores(tmp_path / "scores.csv"))), list(map(astuple, rows)))


@pytest.mark.parametrize("text", ["", "case,dice\na,1\n"])
def test_other_tables_are_refused(tmp_path, text):
    (tmp_path / "scores.csv").write_text(text)
    with pytest.raises(InputError, match="not a table of scores"):
        read_scores(tmp_path / "scores.csv")


def test_a_table_without_surface_dice_still_opens(tmp_path):
    write_scores(score_case(LABELS, REFERENCE, NAMES), path := tmp_path / "scores.csv")
    path.write_text("\n".join(line.rpartition(",")[0] for line in path.read_text().splitlines()))
    assert read_scores(path)[0].dice == 1 and np.isnan(read_scores(path)[0].surface_dice)


def test_unknown_classes_cost_nothing():
    predicted = np.where(write.blocks(3, LABELS.shape) == 2, 2, LABELS)
    (liver,) = score_case(predicted, replace(REFERENCE, unknown_classes=frozenset({2})), NAMES)
    assert (liver.dice, liver.pixel_accuracy, liver.mean_iou) == (1, 1, 1)


def test_one_labelled_slice_scores_as_that_slice_alone():
    true, predicted, known = np.zeros((3, 16, 16, 3), np.uint8)
    true[2:12, 2:12, 1] = predicted[4:15, 2:12] = known[..., 1] = 1
    partly = replace(REFERENCE, labels=true, known=known > 0)
    alone = score_case(predicted[..., 1:2], replace(REFERENCE, labels=true[..., 1:2]), NAMES[:2])
    assert score_case(predicted, partly, NAMES[:2]) == alone
