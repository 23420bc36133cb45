"""The training runs. All start from earlier weights. The first is short, and only makes labels for the others."""

from pathlib import Path
from typing import Any, NamedTuple

import medunet_monai
from medunet_monai.bundle.layout import SHIPPED, read_json, read_metadata
from medunet_monai.bundle.load import load_plan, read_weights
from medunet_monai.bundle.recipe import template
from medunet_monai.bundle.write import write_bundle
from medunet_monai.inference.segmenter import Segmenter
from medunet_monai.training.folder import RunFolder
from weights.sets import write_fixed_sets, write_labelled_sets
from weights.volumes import CT_WINDOW


class Run(NamedTuple):
    name: str
    network: str
    round_number: int  # of labelling
    steps: int
    learning_rate: float


RUNS = (
    Run("teacher", "mu_net", 1, 600, 0.003),
    Run("mu_net", "mu_net", 2, 3000, 0.0025),
    Run("medu_net", "medu_net", 2, 2100, 0.0025),
)
# Each set's share of the windows.
FIXED = {"dixon": 0.1, "drawn_mr": 0.1, "drawn_ct": 0.03, "no_abdomen": 0.03}
LABELLED = {
    "ct": 0.08,
    "mr": 0.05,
    "ct_slices": 0.07,
    "coronal_t2_slices": 0.06,
    "restyled_mr": 0.13,
    "restyled_ct": 0.03,
}
CHAOS_SHARE = 0.32
_COMPLETE = "complete"
GAMMA = 0  # the shipped weights learned without the template's focal term
OPTIONS: dict[str, Any] = {
    "loss::gamma": GAMMA,
    "finetune": True,
    "keep_classes": False,
    "fold": "all",
    "batch_size": 8,
    "plane_shares": {"axial": 0.76, "coronal": 0.16, "sagittal": 0.08},
    "plan_overrides": {
        "other_planes": ["coronal", "sagittal"],
        "other_modalities": ["CT"],
        "intensity_range": list(CT_WINDOW),
        "any_roll": True,
        "organ_group": True,
        "window": [160, 144],
    },
}


def _with_todays_recipe(bundle: Path, root: Path) -> Path:
    """An earlier release's bundle would bring its own list of augmentations."""
    if not root.exists():
        recipe = template("train") | {"network_def": read_json(bundle / "configs/train.json")["network_def"]}
        parts = {"plan": load_plan(bundle), "metadata": read_metadata(bundle), "weights": read_weights(bundle)}
        write_bundle(root, recipe=recipe, **parts)
    return root


def set_shares(run: Run, data: Path, work: Path) -> dict[Path, float]:
    fixed = {work / "fixed" / name: share for name, share in FIXED.items()}
    labelled = {work / f"round_{run.round_number}" / name: share for name, share in LABELLED.items()}
    return {data / "chaos": CHAOS_SHARE, **fixed, **labelled}


def train(run: Run, data: Path, start: Path, work: Path) -> None:
    """Whatever `work` already holds is kept, and a stopped run resumes."""
    fixed, labelled = work / "fixed", work / f"round_{run.round_number}"
    if not (fixed / _COMPLETE).exists():
        write_fixed_sets(data / "chaos", data / "abdomen", fixed)
        (fixed / _COMPLETE).touch()
    if not (labelled / _COMPLETE).exists():
        teachers = [start / name for name in SHIPPED] if run.round_number == 1 else [work / "teacher"]
        networks = [Segmenter(teacher, device="cpu").network for teacher in teachers]
        write_labelled_sets(data / "abdomen", labelled, networks, round_number=run.round_number)
        (labelled / _COMPLETE).touch()
    if not RunFolder(work / run.name).finished:
        shares = set_shares(run, data, work)
        medunet_monai.train(
            list(shares),
            work / run.name,
            _with_todays_recipe(start / run.network, work / "start" / run.network),
            shares=list(shares.values()),
            steps=run.steps,
            learning_rate=run.learning_rate,
            seed=1 + RUNS.index(run),
            **OPTIONS,
        )
