"""What partial labels cost, on CHAOS.

    python scripts/benchmark_partial_labels.py CHAOS WORK_DIR split full [--max_minutes 15]
    python scripts/benchmark_partial_labels.py CHAOS WORK_DIR kidneys --unseen SET

`split` trains on fold 0's twelve training patients: half with only liver and spleen labelled, half with only kidneys.
`full` trains on the same cases fully labelled. Both are scored on the other four patients.
`kidneys` fine-tunes the shipped weights for two minutes on the second half, and scores SET before and after.
"""

import argparse
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

import medunet_monai
from medunet_monai.bundle.layout import read_metadata
from medunet_monai.datasets.classes import with_classes
from medunet_monai.datasets.layouts import open_dataset
from medunet_monai.datasets.records import ABDOMINAL_CLASSES, Case
from medunet_monai.datasets.split import split
from medunet_monai.evaluation.summary import class_means
from medunet_monai.io.write import write_labels, write_scan
from medunet_monai.process import reuse_freed_memory
from medunet_monai.training.folder import RunFolder
from medunet_monai.training.validator import score_cases

# Each set's names, with CHAOS's class and the value that the set gives it.
LARGE_ORGANS = {"Liver": (1, 2), "Spleen": (4, 1)}
KIDNEYS = {"kidney_left": (3, 1), "kidney_right": (2, 2)}
ALL_ORGANS = {name: (index, index) for index, name in enumerate(ABDOMINAL_CLASSES) if index}


def write_set(folder: Path, cases: Sequence[Case], classes: Mapping[str, tuple[int, int]]) -> Path:
    values = np.zeros(len(ABDOMINAL_CLASSES), np.uint8)
    for index, value in classes.values():
        values[index] = value
    for case in () if (folder / "dataset.json").exists() else cases:
        labelled, name = case.read(), f"{case.patient}/{case.sequence}.nii"
        write_scan(labelled.scan, folder / "images" / name)
        write_labels(values[labelled.labels][None], labelled.scan, folder / "labels" / name)
    labels = {"background": 0} | {name: value for name, (_, value) in classes.items()}
    (folder / "dataset.json").write_text(json.dumps({"labels": labels, "modality": "MR"}))
    return folder


def report(title: str, bundle: str | Path, dataset_dir: Path, fold: int | None) -> None:
    segmenter = medunet_monai.Segmenter(bundle)
    names = segmenter.plan.class_names
    dataset = with_classes(open_dataset(dataset_dir), names)
    dice = class_means(score_cases(dataset.cases if fold is None else split(dataset, fold=fold)[1], segmenter), names)
    scores = ", ".join(f"{name} {value:.3f}" for name, value in dice.items())
    steps = f" after {read_metadata(bundle)['training']['steps']} steps" if isinstance(bundle, Path) else ""
    print(f"\n{title}: {np.mean(list(dice.values())):.3f}{steps} ({scores})", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("chaos", type=Path)
    parser.add_argument("work_dir", type=Path)
    parser.add_argument("runs", nargs="+", choices=("split", "full", "kidneys"))
    parser.add_argument("--max_minutes", type=float, default=15)
    parser.add_argument("--steps", type=int, help="in place of a time limit, on a machine that is busy with other work")
    parser.add_argument("--unseen", type=Path, help="a labelled set that the shipped weights have not seen")
    options = parser.parse_args()
    if "kidneys" in options.runs and not options.unseen:
        parser.error("kidneys needs --unseen")
    reuse_freed_memory()
    work, cases = options.work_dir, split(open_dataset(options.chaos), fold=0)[0]
    first_half = list(dict.fromkeys(case.patient for case in cases))[::2]
    halves = [[case for case in cases if (case.patient in first_half) == wanted] for wanted in (True, False)]
    for name in options.runs:
        sets = [write_set(work / "all_organs", cases, ALL_ORGANS)] if name == "full" else []
        sets += [write_set(work / "large_organs", halves[0], LARGE_ORGANS)] if name == "split" else []
        sets += [write_set(work / "kidneys_only", halves[1], KIDNEYS)] if name != "full" else []
        settings = {"steps": options.steps} if options.steps else {"max_minutes": options.max_minutes}
        settings = {"finetune": True, "max_minutes": 2} if name == "kidneys" else settings | {"fold": "all"}
        if not RunFolder(work / name).finished:
            medunet_monai.train(sets, work / name, **settings)
        if name == "kidneys":
            report("Before fine-tuning", "mu_net", options.unseen, None)
            report("After fine-tuning", work / name, options.unseen, None)
        else:
            report(name, work / name, options.chaos, 0)


if __name__ == "__main__":
    main()
