import shlex

from medunet_monai.io.colours import class_colours, write_colour_tables


def test_colours_are_distinct_stable_and_never_grey():
    colours = class_colours(2000)
    assert len(set(colours)) == 2000 and colours[0] == (0, 0, 0) and class_colours(3) == colours[:3]
    assert all(max(colour) - min(colour) > 80 for colour in colours[1:])


def test_names_stay_one_field(tmp_path):
    slicer, snap = write_colour_tables(["background", 'right "big"\nkidney'], tmp_path)
    assert slicer.read_text().splitlines()[1:] == ["0 background 0 0 0 0", "1 right_'big'_kidney 230 159 0 255"]
    assert shlex.split(snap.read_text().splitlines()[2]) == [
        "1",
        "230",
        "159",
        "0",
        "1",
        "1",
        "1",
        "right 'big' kidney",
    ]
