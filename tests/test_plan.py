import json

import pytest

from medunet_monai import Plan
from medunet_monai.errors import BundleError, OptionError
from tests.helpers import greys_plan


def test_a_plan_survives_json(tmp_path):
    plan = greys_plan(context_mm=[-7, 7], volumes_ml=[None, [1, 2.5], None], left_classes=[2])
    (tmp_path / "plan.json").write_text(json.dumps(plan.to_dict()))
    assert Plan.load(tmp_path / "plan.json") == plan
    assert plan.network_channels == 3


@pytest.mark.parametrize(
    "fields",
    [
        {"window": (100, 96)},
        {"spacing": (0, 2)},
        {"spacing": 2},
        {"plane": "transverse"},
        {"skip_air": "false"},
        {"single_piece": (0,)},
        {"class_names": ("background",)},
        {"flips": (0,), "left_classes": (1,)},
    ],
)
def test_a_bad_field_is_named(fields):
    with pytest.raises(OptionError, match=next(iter(fields))):
        greys_plan(**fields)


def test_a_newer_format_is_refused_with_the_way_to_upgrade(tmp_path):
    (tmp_path / "plan.json").write_text(json.dumps(greys_plan().to_dict() | {"format_version": 99, "novelty": 1}))
    with pytest.raises(BundleError, match="pip install --upgrade"):
        Plan.load(tmp_path / "plan.json")
