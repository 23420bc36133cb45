import math

import numpy as np
import pytest
import torch
from scipy import ndimage

from medunet_monai.inference.roll import find_roll, label_any_roll
from medunet_monai.plan import Plan
from medunet_monai.preprocessing.axes import SliceAxes

PLAN = Plan(
    class_names=("background", "liver", "right kidney", "left kidney", "spleen"),
    spacing=(4.0, 4.0),
    any_roll=True,
    left_classes=(3, 4),
    right_classes=(1, 2),
)
AXES = SliceAxes((2, 0, 1), (1, 1, 1), (20.0, 4.0, 4.0), "axial", 0.0)


def patient(degrees=0):
    labels = np.zeros((4, 96, 96), np.uint8)
    labels[:, 56:80, 46:70], labels[:, 58:70, 28:40], labels[:, 28:40, 28:40], labels[:, 14:26, 30:46] = 1, 2, 3, 4
    return ndimage.rotate(labels, degrees, axes=(1, 2), reshape=False, order=0)


@pytest.mark.parametrize("degrees", [45, 90, -120, 170])
def test_the_roll_is_read_from_the_organs(degrees):
    assert math.degrees(find_roll(patient(degrees), AXES, PLAN)) == pytest.approx(degrees, abs=4)


@pytest.mark.parametrize("missing", [(), (2,), (3, 4), (2, 3), (1, 2, 3, 4)])
def test_an_upright_patient_has_no_roll_whatever_organs_are_missing(missing):
    labels = patient(10)
    assert find_roll(labels * ~np.isin(labels, missing), AXES, PLAN) == 0


@pytest.mark.parametrize(
    ("degrees", "second_sureness", "passes"), [(0, 0.9, 1), (60, 0.9, 2), (180, 0.9, 2), (180, 0.5, 3)]
)
def test_a_rolled_patient_is_shown_upright_and_the_surer_pass_stands(degrees, second_sureness, passes):
    truth, shown = patient(degrees), []
    masks, labels = torch.stack([torch.from_numpy(truth == index) for index in range(5)], 1).float(), 0 * truth

    def backend(windows):
        shown.append(windows.argmax(1).numpy())
        return windows

    def label(members):
        labels[:] = members[0][1](masks).argmax(1).numpy()
        return {"soft_dice": np.array([second_sureness if len(shown) == 2 else 0.7])}

    measures = label_any_roll(label, [(PLAN, backend)], labels, AXES)
    assert len(shown) == passes and (labels == truth).mean() > 0.995
    assert find_roll(shown[min(1, passes - 1)], AXES, PLAN) == 0
    assert measures["soft_dice"] == (0.9 if passes == 2 else 0.7)


@pytest.mark.parametrize(("turned_sureness", "passes"), [(0.97, 2), (0.5, 3)])
def test_an_unsure_pass_that_looks_upright_is_checked_against_a_half_turn(turned_sureness, passes):
    labels, turned = patient(), []

    def label(members):
        turned.append(members[0][1] is not None)
        labels[:] = patient(180 * turned[-1])
        return {"soft_dice": np.full(4, turned_sureness if turned[-1] else 0.7)}

    label_any_roll(label, [(PLAN, None)], labels, AXES)
    assert len(turned) == passes
    np.testing.assert_array_equal(labels, patient(180 * (passes == 2)))
