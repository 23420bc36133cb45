"""What partial labels cost, on CHAOS."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import mean

import numpy as np

import medunet_monai
from medunet_monai.bundle.layout import read_metadata
from medunet_monai.datasets.classes import with_classes
from medunet_monai.datasets.layouts import open_dataset
from medunet_monai.datasets.records import ABDOMINAL_CLASSES, Case
from medunet_monai.datasets.split import split
from medunet_monai.evaluation.summary import class_means
from medunet_monai.io.write import write_labels, write_scan
from medunet_monai.tables import markdown_table
from medunet_monai.training.folder import RunFolder
from medunet_monai.training.validator import score_cases

# Each set's names, with CHAOS's class and the value that the set gives it.
_LARGE_ORGANS = {"Liver": (1, 2), "Spleen": (4, 1)}
_KIDNEYS = {"kidney_left": (3, 1), "kidney_right": (2, 2)}
_HEADER = ("MU-Net", "Steps", "Mean Dice", *(name.capitalize() for name in ABDOMINAL_CLASSES[1:]))
_FINE_TUNING_MINUTES = 2


def _write_set(folder: Path, cases: Sequence[Case], classes: Mapping[str, tuple[int, int]]) -> Path:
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


def _partial_sets(chaos: Path, work: Path) -> tuple[Path, Path]:
    """Fold 0's training patients: half with only liver and spleen labelled, and half with only kidneys."""
    cases = split(open_dataset(chaos), fold=0)[0]
    first_half = list(dict.fromkeys(case.patient for case in cases))[::2]
    halves = [[case for case in cases if (case.patient in first_half) == wanted] for wanted in (True, False)]
    large_organs = _write_set(work / "large_organs", halves[0], _LARGE_ORGANS)
    return large_organs, _write_set(work / "kidneys", halves[1], _KIDNEYS)


def _steps(bundle: Path) -> int:
    return read_metadata(bundle)["training"]["steps"]


def _dice(bundle: str | Path, dataset_dir: Path, fold: int | None = None) -> list[str]:
    segmenter = medunet_monai.Segmenter(bundle, engine="torch")
    names = segmenter.plan.class_names
    dataset = with_classes(open_dataset(dataset_dir), names)
    dice = class_means(score_cases(dataset.cases if fold is None else split(dataset, fold=fold)[1], segmenter), names)
    organs = [dice[name] for name in sorted(dice, key=_chaos_order)]
    return [f"{value:.3f}" for value in (mean(organs), *organs)]


def _chaos_order(name: str) -> int:
    return (_LARGE_ORGANS | _KIDNEYS)[name][0] if name in _LARGE_ORGANS | _KIDNEYS else ABDOMINAL_CLASSES.index(name)


def split_labels(chaos: Path, work: Path, fully_labelled: Path, minutes: float) -> str:
    """`fully_labelled` is a run on fold 0. The split run validates nothing, so it is held to that run's steps."""
    run = work / "split"
    if not RunFolder(run).finished:
        medunet_monai.train(
            list(_partial_sets(chaos, work)), run, fold="all", max_minutes=minutes, steps=_steps(fully_labelled)
        )
    runs = {"Fully labelled": fully_labelled, "Split": run}
    return markdown_table(_HEADER, [[title, _steps(one), *_dice(one, chaos, 0)] for title, one in runs.items()])


def kidney_fine_tuning(chaos: Path, work: Path, unseen: Path) -> str:
    run = work / "fine_tuned"
    if not RunFolder(run).finished:
        medunet_monai.train(_partial_sets(chaos, work)[1], run, finetune=True, max_minutes=_FINE_TUNING_MINUTES)
    rows = [["As shipped", None, *_dice("mu_net", unseen)], ["Fine-tuned on kidneys", _steps(run), *_dice(run, unseen)]]
    return markdown_table(_HEADER, rows)
