"""Train the shipped weights, and put them into bundles/ with their cards, pictures and the tests' stored labels.

    python scripts/ship_weights.py CHAOS WORK_DIR

Each network trains on fold 0 and then goes on with all patients. Both of those weights get the same finishing run, with
drawn fat: fold 0's give the card's figures, and the others ship. Finished runs in WORK_DIR are kept, and a stopped one
resumes.
"""

import sys
from collections.abc import Sequence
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

EPOCHS = {"mu_net": (36, 21, 7), "medu_net": (34, 22, 4)}  # on fold 0, on all patients, and to finish
FIRST = {"batch_size": 17, "contrast_prob": 0.65, "texture_prob": 0.25, "plan_overrides": {"spacing": [2.0, 2.0]}}
SECOND = FIRST | {"finetune": True, "seed": 1, "learning_rate": 0.006}
FINISH = {
    "finetune": True,
    "seed": 2,
    "batch_size": 8,
    "learning_rate": 0.004,
    "fat_prob": 0.6,
    "contrast_prob": 0.4,
    "texture_prob": 0.12,
    # RandTissueIntensityd can make an organ as grey as fat, which unteaches RandFatd's lesson.
    "train::preprocessing::transforms::3::prob": 0.12,
    "loss::min_share": 0.03,
    "loss::alpha": 0.62,  # drawn fat makes outlines too tight, and this weighs organs above the background
    "plan_overrides": {"spacing": [2.0, 2.0], "blend_mm": 6.0},
}
# MEDU-Net+ comes to rely on the skin to tell fat, so it ends with windows that often lack it.
TIGHT_VIEWS = FINISH | {
    "seed": 3,
    "epochs": 2,
    "learning_rate": 0.002,
    "fat_prob": 0.35,
    "train::preprocessing::transforms::9::prob": 0.6,
}
STORED = Path(__file__).parents[1] / "tests/bundle/stored"
CAPTION = (
    "These weights on a slice from another scanner and sequence. The slice is pydicom's overlay example, "
    "from GDCM's test data, and the outlines are model-labelled."
)


def trained(chaos: Path, root: Path, bundle: str | Path, **options: object) -> Path:
    return root if RunFolder(root).finished else medunet_monai.train(chaos, root, bundle, **options)


def with_tight_views(chaos: Path, before: Path, fold: int | str) -> Path:
    """The mean of the weights before and after that run, which alone would unlearn some of the fat."""
    after, root = trained(chaos, Path(f"{before}_tight"), before, fold=fold, **TIGHT_VIEWS), Path(f"{before}_mean")
    first, second = read_weights(before), read_weights(after)
    weights = {key: ((first[key].float() + value.float()) / 2).to(value.dtype) for key, value in second.items()}
    recipe, metadata = read_json(after / "train.json"), read_metadata(after)
    write_bundle(root, recipe=recipe, plan=load_plan(after), metadata=metadata, weights=weights)
    return root


def scores_on_fold_0(chaos: Path, bundle: Path) -> dict[str, Any]:
    """As `predict` segments by default on a CPU, whatever device trained the bundle."""
    pipeline, rows = Pipeline(bundle, options={"device": "cpu"}), []
    for case in split(open_dataset(chaos), fold=0)[1]:
        reference = case.read()
        rows += score_case(pipeline.labels(reference.scan), reference, pipeline.plan.class_names, case=case)
    return score_summary(rows, pipeline.plan.class_names)


def ship(name: str, chaos: Path, scored: Path, earlier: Sequence[Path], final: Path) -> None:
    root, held_out, metadata = shipped_folder(name), read_metadata(scored), read_metadata(final)
    patients, steps = held_out["training"]["patients"], sum(read_metadata(run)["training"]["steps"] for run in earlier)
    origin = (
        f"{held_out['validation']['split']} The figures are from weights trained in the same way on the other "
        f"{patients} patients. The weights here learned from all {metadata['training']['patients']}. The recipe was "
        "chosen on this fold, which may flatter the figures."
    )
    metadata["validation"] = scores_on_fold_0(chaos, scored) | {"split": origin}
    metadata["training"]["started_from"] = (
        f"{steps} earlier steps from random weights. The project's "
        "script for its shipped weights has the options of each run, and any averaging of weights"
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
        epochs = EPOCHS[name]
        first = trained(chaos, work / f"{name}_fold0", name, fold=0, epochs=epochs[0], **FIRST)
        second = trained(chaos, work / f"{name}_all", first, fold="all", epochs=epochs[1], **SECOND)
        scored = trained(chaos, work / f"{name}_scored", first, fold=0, epochs=epochs[2], **FINISH)
        final = trained(chaos, work / f"{name}_final", second, fold="all", epochs=epochs[2], **FINISH)
        earlier = [first, second]
        if name == "medu_net":
            earlier.append(final)
            scored, final = with_tight_views(chaos, scored, 0), with_tight_views(chaos, final, "all")
        ship(name, chaos, scored, earlier, final)
