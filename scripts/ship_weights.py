"""Train the shipped weights, and put them into bundles/ with their cards, pictures and the tests' stored labels.

    python scripts/ship_weights.py CHAOS WORK_DIR

Each network trains on fold 0, which gives its card's figures, and then goes on with all patients. Finished runs in
WORK_DIR are kept, and a stopped one resumes.
"""

import sys
from pathlib import Path
from typing import Any

from PIL import Image
from pydicom import examples

import medunet_monai
from medunet_monai.bundle.configs import template
from medunet_monai.bundle.layout import SHIPPED, read_json, read_metadata, shipped_folder
from medunet_monai.bundle.metadata import score_summary
from medunet_monai.bundle.networks import load_plan, read_weights
from medunet_monai.bundle.pipeline import Pipeline
from medunet_monai.bundle.store import EXAMPLE
from medunet_monai.bundle.write import write_bundle
from medunet_monai.datasets.layouts import open_dataset
from medunet_monai.datasets.split import split
from medunet_monai.evaluation.scoring import score_case
from medunet_monai.io.read import read_scan
from medunet_monai.reports.preview import write_preview
from medunet_monai.training.folder import RunFolder

EPOCHS = {"mu_net": (36, 21), "medu_net": (34, 22)}  # on fold 0, and then on all patients
OPTIONS = {"batch_size": 17, "contrast_prob": 0.65, "texture_prob": 0.25, "plan_overrides": {"spacing": [2.0, 2.0]}}
LATER_LEARNING_RATE = 0.006
STORED = Path(__file__).parents[1] / "tests/bundle/stored"
CAPTION = (
    "These weights on a slice from another scanner and sequence. The slice is pydicom's overlay example, "
    "from GDCM's test data, and the outlines are model-labelled."
)


def trained(chaos: Path, root: Path, bundle: str | Path, **options: object) -> Path:
    return root if RunFolder(root).finished else medunet_monai.train(chaos, root, bundle, **OPTIONS | options)


def scores_on_fold_0(chaos: Path, bundle: Path) -> dict[str, Any]:
    """As `predict` segments by default on a CPU, whatever device trained the bundle."""
    pipeline, rows = Pipeline(bundle, options={"device": "cpu"}), []
    for case in split(open_dataset(chaos), fold=0)[1]:
        reference = case.read()
        rows += score_case(pipeline.labels(reference.scan), reference, pipeline.plan.class_names, case=case)
    return score_summary(rows, pipeline.plan.class_names)


def ship(name: str, chaos: Path, scored: Path, final: Path) -> None:
    root, first, metadata = shipped_folder(name), read_metadata(scored), read_metadata(final)
    before = first["training"]
    origin = (
        f"{first['validation']['split']} The figures are from the weights as they stood after training on the other "
        f"{before['patients']} patients. The weights here then went on with all {metadata['training']['patients']}."
    )
    metadata["validation"] = scores_on_fold_0(chaos, scored) | {"split": origin}
    metadata["training"]["started_from"] = (
        f"the scored weights: {before['steps']} steps from random ones. Both runs had contrast_prob "
        f"{OPTIONS['contrast_prob']} and texture_prob {OPTIONS['texture_prob']}"
    )
    metadata["example"] = {"caption": CAPTION}
    recipe = template("train") | {"network_def": read_json(final / "train.json")["network_def"]}
    write_bundle(root, recipe=recipe, plan=load_plan(final), metadata=metadata, weights=read_weights(final))

    pipeline = Pipeline(name, options={"device": "cpu", "engine": "torch", "precision": "fp32"})
    scan = read_scan(examples.get_path("overlay"))
    labels = pipeline.labels(scan)
    write_preview(scan, labels, pipeline.plan, root / EXAMPLE)
    Image.fromarray(labels[..., 0].T).save(STORED / f"{name}.png")


if __name__ == "__main__":
    chaos, work = map(Path, sys.argv[1:])
    for name in SHIPPED:
        first, second = EPOCHS[name]
        scored = trained(chaos, work / f"{name}_fold0", name, fold=0, epochs=first)
        later = {"fold": "all", "finetune": True, "seed": 1, "epochs": second, "learning_rate": LATER_LEARNING_RATE}
        ship(name, chaos, scored, trained(chaos, work / f"{name}_all", scored, **later))
