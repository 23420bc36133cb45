import random

import pytest

from medunet_monai.class_names import class_key, match_classes, side_of


@pytest.mark.parametrize("name", ["kidney_left", "Left Kidney", "Kidney_L", "leftKidney", "Kidney (left)", "LT-KIDNEY"])
def test_spellings_of_a_class_meet(name):
    assert class_key(name) == class_key("left kidney") and side_of(name) == "left"


def test_other_classes_stay_apart():
    names = ["kidney", "left kidney", "right kidney", "kidney cyst left", "vertebrae_L1", "vertebrae_T1", "rib_left_1"]
    names += ["rib_left_11", "rib 1 1 left", "Lebér", "Leber", "肝臓", "脾臓", "+", "-"]
    assert len({class_key(name) for name in names}) == len(names)
    assert side_of("vertebrae_L1") is None and side_of("cleft") is None


@pytest.mark.parametrize("seed", range(8))
def test_classes_match_in_any_order_and_case(seed):
    names = ["liver", "left kidney", "right kidney", "gall bladder", "spleen"]
    others = random.Random(seed).sample(names, 4)
    places = match_classes(["background", *names], ["air", *(name.upper().replace(" ", "_") for name in others)])
    assert places == [0, *(others.index(name) + 1 if name in others else None for name in names)]
