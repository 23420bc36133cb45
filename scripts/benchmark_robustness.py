"""Dice on CHAOS's fold 0 when its scans are changed in ways that training does not imitate, and under each option.

    python scripts/benchmark_robustness.py CHAOS BUNDLE... [--options] [--no_abdomen SCAN...]

The bundles must have been trained on fold 0. One trained with `hold_out` shows its unseen sequence on its own card.
"""

import argparse
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from common import resampled, validation_scans

from medunet_monai.datasets.records import LabelledScan
from medunet_monai.inference.segmenter import Segmenter
from medunet_monai.io.read import read_scan
from medunet_monai.metrics.overlap import confusion, overlap_scores
from medunet_monai.preprocessing.axes import bounding_box
from medunet_monai.scan import Scan
from medunet_monai.tables import markdown_table

_ORGANS = [1, 2, 3, 4]


def shifted(case: LabelledScan, voxels: np.ndarray, labels: np.ndarray, start: Sequence[int]) -> LabelledScan:
    affine = case.scan.affine.copy()
    affine[:, 3] = affine @ (*start, 1)
    return LabelledScan(scan=Scan(voxels=voxels, affine=affine, modality="MR"), labels=labels)


def cropped(case: LabelledScan, margins_mm: Sequence[float]) -> LabelledScan:
    """To the organs' box and a margin. A negative margin cuts through them."""
    box = tuple(
        slice(max(0, part.start - round(mm / size)), part.stop + round(mm / size))
        for part, mm, size in zip(bounding_box(case.labels), margins_mm, case.scan.spacing, strict=True)
    )
    return shifted(case, case.scan.voxels[:, *box], case.labels[box], [part.start for part in box])


def padded(case: LabelledScan) -> LabelledScan:
    widths = ((150, 30), (20, 90), (5, 12))
    voxels, labels = np.pad(case.scan.voxels, ((0, 0), *widths)), np.pad(case.labels, widths)
    return shifted(case, voxels, labels, [-before for before, _ in widths])


def respaced(case: LabelledScan, spacing: Sequence[float | None]) -> LabelledScan:
    """Each new voxel's reference is the class that covers most of it."""
    sizes = zip(case.labels.shape, case.scan.spacing, spacing, strict=True)
    shape = [round(count * have / (want or have)) for count, have, want in sizes]
    masks = replace(case.scan, voxels=np.stack([case.labels == index for index in (0, *_ORGANS)]))
    return LabelledScan(
        scan=resampled(case.scan, shape), labels=resampled(masks, shape).voxels.argmax(0).astype(np.uint8)
    )


def coronal(case: LabelledScan) -> LabelledScan:
    thick = respaced(case, (None, 5, 3))
    scan = replace(thick.scan, voxels=thick.scan.voxels.swapaxes(2, 3), affine=thick.scan.affine[:, [0, 2, 1, 3]])
    return LabelledScan(scan=scan, labels=thick.labels.swapaxes(1, 2))


CHANGES: dict[str, Callable[[LabelledScan], LabelledScan]] = {
    "Unchanged": lambda case: case,
    "Cropped to 10 mm around the organs": partial(cropped, margins_mm=(10, 10, 10)),
    "Cropped 15 mm into the organs": partial(cropped, margins_mm=(-15, -15, -15)),
    "Padded with zeros": padded,
    "3 mm pixels": partial(respaced, spacing=(3, 3, None)),
    "3 mm cubes": partial(respaced, spacing=(3, 3, 3)),
    "Coronal reformat, 5 mm slices": coronal,
}


def mean_dice(segmenter: Segmenter, cases: Sequence[LabelledScan]) -> str:
    counts = [confusion(segmenter.label_scan(case.scan), case.labels, segmenter.plan.classes) for case in cases]
    return f"{np.nanmean([overlap_scores(one)['dice'][1:] for one in counts]):.3f}"


def labelled_ml(segmenter: Segmenter, scan: Scan) -> str:
    return f"{np.count_nonzero(segmenter.label_scan(scan)) * scan.voxel_ml:.0f}"


def under_option(bundle: Path, options: dict[str, object], cases: Sequence[LabelledScan]) -> str:
    segmenter = Segmenter(bundle, **options)
    segmenter.label_scan(cases[0].scan)
    began = time.perf_counter()
    return f"{mean_dice(segmenter, cases)}, {(time.perf_counter() - began) / len(cases):.2f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chaos", type=Path)
    parser.add_argument("bundles", type=Path, nargs="+")
    parser.add_argument("--options", action="store_true", help="also measure clean-up, TTA and the ensemble")
    parser.add_argument("--no_abdomen", type=Path, nargs="+", default=[], help="MR scans of other body parts")
    arguments = parser.parse_args()
    bundles, cases = arguments.bundles, validation_scans(arguments.chaos)
    names, segmenters = [bundle.name for bundle in bundles], [Segmenter(bundle) for bundle in bundles]
    rows = []
    for name, change in CHANGES.items():
        changed = [change(case) for case in cases]
        rows.append([name, *(mean_dice(segmenter, changed) for segmenter in segmenters)])
    print(markdown_table(["Dice", *names], rows), flush=True)
    if scans := {path.name: read_scan(path) for path in arguments.no_abdomen}:
        rows = [[name, *(labelled_ml(segmenter, scan) for segmenter in segmenters)] for name, scan in scans.items()]
        print(markdown_table(["mL labelled where there is no abdomen", *names], rows), flush=True)
    if arguments.options:
        settings: dict[str, dict[str, object]] = {
            "Defaults": {},
            "No clean-up": {"plan_overrides": {"single_piece": []}},
            "Holes filled": {"plan_overrides": {"fill_holes": _ORGANS}},
            "TTA": {"tta": True},
        }
        rows = [[name, *(under_option(b, options, cases) for b in bundles)] for name, options in settings.items()]
        if len(bundles) > 1:
            rows.append(
                ["Ensemble", under_option(bundles[0], {"ensemble": bundles[1:]}, cases), *[""] * len(bundles[1:])]
            )
        print(markdown_table(["Dice, time for a scan", *names], rows))


if __name__ == "__main__":
    main()
