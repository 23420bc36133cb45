import numpy as np
import pytest
from PIL import Image

from medunet_monai.figures.curves import write_curves
from medunet_monai.figures.side_by_side import write_side_by_side
from medunet_monai.io.colours import class_colours


def shows(pixels, index):
    return bool((pixels[..., :3] == class_colours(5)[index]).all(axis=-1).any())


def test_each_column_shows_its_own_labels(abdomen, abdomen_plan, tmp_path):
    results = {"no liver": abdomen.labels * (abdomen.labels != 1), "perfect": abdomen.labels}
    write_side_by_side([(abdomen, results)] * 2, abdomen_plan, tmp_path / "figure.png")
    rows = np.array_split(np.asarray(Image.open(tmp_path / "figure.png"))[:-22], 2)
    for row in rows:
        assert [shows(panel, 1) for panel in np.array_split(row, 4, axis=1)] == [False, True, False, True]
        assert [shows(panel, 2) for panel in np.array_split(row, 4, axis=1)] == [False, True, True, True]


@pytest.mark.filterwarnings("error")
def test_curves_take_any_class_name_and_gaps(tmp_path):
    dice = [(step, {"$\\frac$": 0.5, "_肝": step / 400, "absent": float("nan")}) for step in (100, 300)]
    write_curves([(step, 1 / step) for step in range(1, 301)], dice, tmp_path / "curves.png")
    pixels = np.asarray(Image.open(tmp_path / "curves.png"))
    assert shows(pixels, 1)
    assert shows(pixels, 2)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("losses", [[], [(1, 0.5)]])
def test_curves_without_dice_have_one_panel(tmp_path, losses):
    write_curves(losses, [], tmp_path / "curves.png")
    assert np.asarray(Image.open(tmp_path / "curves.png")).shape[:2] == (440, 660)
