"""Train the shipped weights, and put them into bundles/ with their cards, pictures and the tests' stored labels.

    python scripts/ship_weights.py CHAOS WORK_DIR

Each network trains twice on fold 0, and then goes on with all patients. Fold 0's weights and the latter get the same
finishing run: the first give the card's figures, and the second ship. Finished runs in WORK_DIR are kept, and a stopped
one resumes. All but the finishing runs need a GPU to end within a day.
"""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PIL import Image
from pydicom import examples

import medunet_monai
from medunet_monai.bundle.layout import SHIPPED, read_json, read_metadata, shipped_folder
from medunet_monai.bundle.load import load_plan, read_weights
from medunet_monai.bundle.metadata import score_summary
from medunet_monai.bundle.recipe import template
from medunet_monai.bundle.write import write_bundle
from medunet_monai.datasets.layouts import open_dataset
from medunet_monai.datasets.split import split
from medunet_monai.evaluation.scoring import score_case
from medunet_monai.figures.preview import write_preview
from medunet_monai.inference.segmenter import Segmenter
from medunet_monai.io.read import read_scan
from medunet_monai.store.cache import EXAMPLE
from medunet_monai.training.folder import RunFolder

EPOCHS = {
    "mu_net": {"first": 73, "fold0": 187, "all": 154, "scored": 5, "final": 4},
    "medu_net": {"first": 112, "fold0": 50, "all": 111, "scored": 4, "final": 3},
}
_TRANSFORM = "train::preprocessing::transforms::"
RECIPE = {
    "batch_size": 48,
    "fat_prob": 0.7,
    "cyst_prob": 0.2,
    "contrast_prob": 0.5,
    "texture_prob": 0.15,
    _TRANSFORM + "0::elastic": 0.05,
    _TRANSFORM + "1::decoy": 0,
    _TRANSFORM + "4::prob": 0.15,  # RandTissueIntensityd can make an organ as grey as fat, which undoes RandFatd
    _TRANSFORM + "10::prob": 0.4,  # tight fields of view, or a network relies on the skin to tell fat
    "loss::min_share": 0.03,
    "loss::alpha": 0.55,  # drawn fat makes outlines too tight, and this weighs organs above the background
    "optimizer::weight_decay": 0.05,
    "plan_overrides": {"spacing": [2.0, 2.0], "blend_mm": 6.0},
}
FINISH = {"seed": 3, "batch_size": 16, "learning_rate": 0.0015, "fat_prob": 0.6, _TRANSFORM + "1::decoy": 0.35}
# Each run's name, the run that it starts from, and what it changes in the recipe.
RUNS = (
    ("first", None, {"fold": 0}),
    ("fold0", "first", {"fold": 0, "seed": 1}),
    ("all", "fold0", {"fold": "all", "seed": 2, "learning_rate": 0.006}),
    ("scored", "fold0", {"fold": 0, **FINISH}),
    ("final", "all", {"fold": "all", **FINISH}),
)
STORED = Path(__file__).parents[1] / "tests/bundle/stored"
CAPTION = (
    "These weights on a slice from another scanner and sequence. The slice is pydicom's overlay example, "
    "from GDCM's test data, and the outlines are model-labelled."
)


def train_all(name: str, chaos: Path, work: Path) -> dict[str, Path]:
    roots = {run: work / f"{name}_{run}" for run, _, _ in RUNS}
    for run, start, changes in RUNS:
        if not RunFolder(roots[run]).finished:
            options = RECIPE | changes | {"epochs": EPOCHS[name][run], "finetune": start is not None}
            medunet_monai.train(chaos, roots[run], roots[start] if start else name, **options)
    return roots


def scores_on_fold_0(chaos: Path, bundle: Path) -> dict[str, Any]:
    """As `predict` segments by default on a CPU, whatever device trained the bundle."""
    segmenter, rows = Segmenter(bundle, **{"device": "cpu"}), []
    for case in split(open_dataset(chaos), fold=0)[1]:
        reference = case.read()
        rows += score_case(segmenter.label_scan(reference.scan), reference, segmenter.plan.class_names, case=case)
    return score_summary(rows, segmenter.plan.class_names)


def ship(name: str, chaos: Path, scored: Path, earlier: Sequence[Path], final: Path) -> None:
    root, held_out, metadata = shipped_folder(name), read_metadata(scored), read_metadata(final)
    patients, steps = held_out["training"]["patients"], sum(read_metadata(run)["training"]["steps"] for run in earlier)
    origin = (
        f"The split is fold 0 of 5. The figures are from weights that learned only from the other {patients} patients. "
        f"The weights here went on from those to learn from all {metadata['training']['patients']}. The recipe was "
        "chosen on this fold, which may flatter the figures."
    )
    metadata["validation"] = scores_on_fold_0(chaos, scored) | {"split": origin}
    metadata["training"]["started_from"] = (
        f"{steps} earlier steps of {RECIPE['batch_size']} windows on a GPU, from random weights. The project's "
        "script for its shipped weights has the options of each run"
    )
    metadata["example"] = {"caption": CAPTION}
    recipe = template("train") | {"network_def": read_json(final / "train.json")["network_def"]}
    write_bundle(root, recipe=recipe, plan=load_plan(final), metadata=metadata, weights=read_weights(final))

    segmenter = Segmenter(name, **{"device": "cpu", "engine": "torch", "precision": "fp32"})
    scan = read_scan(examples.get_path("overlay"))
    labels = segmenter.label_scan(scan)
    write_preview(scan, labels, segmenter.plan, root / EXAMPLE)
    Image.fromarray(labels[..., 0].T).save(STORED / f"{name}.png")


if __name__ == "__main__":
    chaos, work = map(Path, sys.argv[1:])
    for name in SHIPPED:
        runs = train_all(name, chaos, work)
        ship(name, chaos, runs["scored"], [runs["first"], runs["fold0"], runs["all"]], runs["final"])
