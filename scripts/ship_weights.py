"""Train the shipped weights, and put them into bundles/ with their cards, pictures and the tests' stored labels.

    python scripts/ship_weights.py DATA START WORK

START is a folder with the `mu_net` and `medu_net` bundles to start from. `docs/weights.md` lists what DATA holds. What
WORK already holds is kept, and a stopped run resumes. WORK/round_*/sheets shows each round's model-made labels.
"""

import logging
import sys
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from monai.transforms import ResizeWithPadOrCrop
from PIL import Image
from pydicom import examples
from weights.runs import GAMMA, RUNS, Run, set_shares, train
from weights.scoring import Tests, benchmark_rows, final_tests, recipe_tests

from medunet_monai.bundle.layout import SHIPPED, read_json, read_metadata, shipped_folder
from medunet_monai.bundle.load import load_plan, read_weights
from medunet_monai.bundle.recipe import template
from medunet_monai.bundle.write import write_bundle
from medunet_monai.datasets.layouts import open_dataset
from medunet_monai.figures.preview import write_preview
from medunet_monai.inference.segmenter import Segmenter
from medunet_monai.io.read import read_scan
from medunet_monai.plan import Plan
from medunet_monai.preprocessing.intensity import scale_intensity
from medunet_monai.preprocessing.planes import best_axes
from medunet_monai.preprocessing.slices import planned_size, resize
from medunet_monai.process import reuse_freed_memory
from medunet_monai.store.cache import EXAMPLE
from medunet_monai.training.quantising import quantise

STORED = Path(__file__).parents[1] / "tests/bundle/stored"
TITLE = "abdominal MR and CT"
LIMITS = (
    "Most of what these weights know comes from 16 healthy people, in axial T1 and T2-SPIR from one hospital. They "
    "have seen very little CT: four volumes, all model-labelled, and 86 single slices of 12 patients. Real coronal "
    "images were 28 T2 slices, and there was no real sagittal scan. Most of the training cases are synthetic slices, "
    "and a person counts as a patient once in each set. Most lesions and all thighs were drawn, and there were no "
    "children. The liver may take in the gallbladder and nearby fluid."
)
STARTED_FROM = "This project's earlier weights for axial MR: about 12,000 steps on the same 16 CHAOS patients"
NOTE = (
    "These are the very weights in this bundle, on scans that they never trained on. The last three rows were "
    "consulted while the recipe was chosen, which may flatter them. The other hospital's scan is a fat-only image, and "
    "its reference is model-labelled. With so few scans, a difference of 0.01 means little."
)
CAPTION = (
    "These weights on a slice from another scanner and sequence. The slice is pydicom's overlay example, "
    "from GDCM's test data, and the outlines are model-labelled."
)
_WINDOWS_OF_A_SET = 5


def calibration_windows(sets: Iterable[Path], plan: Plan) -> torch.Tensor:
    """Central slices from every training set, so that 8 bits cover each modality, plane and contrast."""
    windows, fit, rng = [], ResizeWithPadOrCrop(plan.window), np.random.default_rng(0)
    for folder in sets:
        for case in rng.choice(open_dataset(folder).cases, _WINDOWS_OF_A_SET):
            scan = case.read().scan
            axes = best_axes(scan, plan)
            view = axes.view(scale_intensity(scan, plan))
            one = torch.from_numpy(view[None, :, int(view.shape[1] * rng.uniform(0.3, 0.7))].copy())
            windows.append(fit(resize(one, planned_size(one.shape[2:], axes, plan))[0]).as_tensor())
    return torch.stack(windows)


def ship(run: Run, data: Path, work: Path, tests: Tests) -> None:
    root, trained, sets = shipped_folder(run.name), work / run.name, set_shares(run, data, work)
    plan, metadata, ran = load_plan(trained), read_metadata(trained), read_json(trained / "configs/train.json")
    recipe = template("train") | {"network_def": ran["network_def"]}
    expected = recipe | {"loss": recipe["loss"] | {"gamma": GAMMA}}
    if changed := [key for key in ("loss", "optimizer", "augmentation") if ran[key] != expected[key]]:
        raise SystemExit(f"{trained} was trained with another {' and '.join(changed)} than the template's. Remove it.")
    metadata["data"] |= {"title": TITLE, "limits": LIMITS}
    metadata["training"]["started_from"] = STARTED_FROM
    metadata["training"]["options"] = {"loss::gamma": GAMMA} | metadata["training"]["options"]
    metadata["example"] = {"caption": CAPTION}

    def write() -> None:
        write_bundle(root, recipe=recipe, plan=plan, metadata=metadata, weights=read_weights(trained))

    write()
    exact = Segmenter(run.name, device="cpu", engine="torch", precision="fp32")
    chaos, ct = (open_dataset(folder).cases for folder in sets if folder.name in ("chaos", "ct"))
    quantise(root, exact, calibration_windows(sets, plan), [*chaos[::13], ct[0]])
    metadata["benchmarks"] = {"rows": benchmark_rows(Segmenter(run.name, device="cpu"), tests), "note": NOTE}
    write()

    scan = read_scan(examples.get_path("overlay"))
    labels = exact.label_scan(scan)
    write_preview(scan, labels, plan, root / EXAMPLE)
    Image.fromarray(labels[..., 0].T).save(STORED / f"{run.name}.png")


def main(data: Path, start: Path, work: Path) -> None:
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    reuse_freed_memory()
    for run in RUNS:
        train(run, data, start, work)
    tests = final_tests(data) | recipe_tests(data / "abdomen")
    for run in RUNS:
        if run.name in SHIPPED:
            ship(run, data, work, tests)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
