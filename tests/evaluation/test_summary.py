import math

import pytest

from medunet_monai.evaluation.scoring import Score
from medunet_monai.evaluation.summary import score_summary, summarise


def test_means_weigh_classes_equally_and_count_infinite_distances_apart():
    lines = summarise(
        [
            Score(case="a", sequence="T1", class_name="liver", dice=0.8, hausdorff=4),
            Score(case="a", sequence="T1", class_name="spleen"),
            Score(case="b", sequence="T2", class_name="liver", dice=0, hausdorff=math.inf),
            Score(case="b", sequence="T2", class_name="spleen", dice=1, hausdorff=0),
        ]
    )
    assert [line["sequence"] for line in lines] == ["T1"] + ["T2"] * 3 + ["all"] * 3
    overall = [
        (line["class_name"], line["cases"], line["dice"], line["hausdorff"], line["unmatched"]) for line in lines
    ]
    assert overall[-3:] == [("liver", 2, 0.4, 4, 1), ("spleen", 1, 1, 0, 0), ("mean", 2, pytest.approx(0.7), 2, 1)]


def test_a_bundle_s_summary_holds_means_only():
    rows = [Score(case=case, patient="p", sequence=case, class_name="a", dice=d) for case, d in (("x", 1), ("y", 0.5))]
    summary = score_summary(rows, ["background", "a", "b"])
    assert (summary["patients"], summary["cases"], summary["dice"]) == (1, 2, [0.75, None])
    assert summary["dice_by_sequence"] == {"x": [1, None], "y": [0.5, None]}
