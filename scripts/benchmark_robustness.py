"""Accuracy on scans that the shipped weights never saw, as they are and changed, and labels where there is no abdomen.

    python scripts/benchmark_robustness.py DATA BUNDLE... [--options] [--no_abdomen SCAN...]

`docs/weights.md` lists what DATA holds.
"""

import argparse
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from weights.bodies import drawn_legs, real_body
from weights.changes import cropped, dixon, extended, padded, respaced, rolled
from weights.scoring import benchmark_rows, final_tests, recipe_tests, scores, unseen_chaos
from weights.sets import chest_above_organs
from weights.volumes import ORGANS

from medunet_monai.datasets.records import ABDOMINAL_CLASSES, LabelledScan
from medunet_monai.inference.segmenter import Segmenter
from medunet_monai.io.discovery import find_sources
from medunet_monai.io.read import read_scan
from medunet_monai.scan import Scan
from medunet_monai.tables import markdown_table

CHANGES: dict[str, Callable[[LabelledScan], LabelledScan]] = {
    "Unchanged": lambda case: case,
    **{f"Rolled by {degrees}°": partial(rolled, degrees=degrees) for degrees in (45, 90, 180)},
    "Cropped 15 mm into the organs": partial(cropped, margin_mm=-15),
    "Padded with zeros": padded,
    "3 mm cubes": partial(respaced, spacing=(3, 3, 3)),
    "Coronal reformat, 7 mm slices": partial(respaced, spacing=(None, 7, 2)),
    "Sagittal reformat, 7 mm slices": partial(respaced, spacing=(7, None, 2)),
}
OPTIONS: dict[str, dict[str, object]] = {"No clean-up": {"plan_overrides": {"single_piece": []}}, "TTA": {"tta": True}}


def mean_dice(segmenter: Segmenter, cases: Sequence[LabelledScan]) -> str:
    return f"{np.mean(scores(segmenter, cases)['dice']):.3f}"


def volumes_ml(segmenter: Segmenter, scan: Scan) -> np.ndarray:
    return np.bincount(segmenter.label_scan(scan).ravel(), minlength=1 + len(ORGANS))[1:] * scan.voxel_ml


def accuracy(segmenter: Segmenter, data: Path) -> Iterator[list[str]]:
    for row in benchmark_rows(segmenter, final_tests(data) | recipe_tests(data / "abdomen")):
        pairs = list(zip(row["dice"], row["volume_error"], strict=True))
        cells = ["" if dice is None else f"{dice:.3f}, {error:+.1%}" for dice, error in pairs]
        yield [row["title"], row["size"], *cells, f"{np.mean([dice for dice, _ in pairs if dice is not None]):.3f}"]


def changed_scans(cases: Sequence[LabelledScan]) -> Iterator[tuple[str, Sequence[LabelledScan]]]:
    """Each patient's cases are in-phase, opposed-phase and T2, in that order."""
    for name, change in CHANGES.items():
        yield name, [change(case) for case in cases]
    water, fat = zip(*map(dixon, cases[::3], cases[1::3]), strict=True)
    yield from {"In-phase only": cases[::3], "Water only": water, "Fat only": fat}.items()


def extensions(segmenters: Sequence[Segmenter], cases: Sequence[LabelledScan], data: Path) -> Iterator[list[str]]:
    before = np.array([[volumes_ml(segmenter, case.scan) for segmenter in segmenters] for case in cases])
    legs, chest = drawn_legs(np.random.default_rng(1)), real_body(chest_above_organs(data / "abdomen"))
    for name, body in (("Thighs added", legs), ("A chest added", chest)):
        scans = (extended(case, body, above=body is chest).scan for case in cases)
        after = np.array([[volumes_ml(segmenter, scan) for segmenter in segmenters] for scan in scans])
        yield [name, *(f"{change:.1%}" for change in np.abs(after / before - 1).max((0, 2)))]


def false_organs(segmenters: Sequence[Segmenter], paths: Iterable[Path]) -> Iterator[list[str]]:
    for source in (source for path in paths for source in find_sources(path).sources):
        scan = read_scan(source)
        yield [str(source.name), *(f"{volumes_ml(segmenter, scan).sum():.1f}" for segmenter in segmenters)]


def show(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(markdown_table(header, list(rows)), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("bundles", nargs="+")
    parser.add_argument("--options", action="store_true", help="also measure clean-up, TTA and the ensemble")
    parser.add_argument("--no_abdomen", type=Path, nargs="+", default=[], help="scans of other body parts")
    arguments = parser.parse_args()
    bundles, data, cases = arguments.bundles, arguments.data, unseen_chaos(arguments.data)
    segmenters = [Segmenter(bundle) for bundle in bundles]
    for bundle, segmenter in zip(bundles, segmenters, strict=True):
        show([bundle, "Size", *ABDOMINAL_CLASSES[1:], "Mean"], accuracy(segmenter, data))
    show(["Dice", *bundles], ([name, *(mean_dice(s, some) for s in segmenters)] for name, some in changed_scans(cases)))
    show(["Largest change of a volume", *bundles], extensions(segmenters, cases, data))
    if arguments.no_abdomen:
        show(["mL labelled with no abdomen", *bundles], false_organs(segmenters, arguments.no_abdomen))
    if arguments.options:
        options = OPTIONS | ({"Ensemble": {"ensemble": bundles[1:]}} if bundles[1:] else {})
        rows = ([name, *(mean_dice(Segmenter(b, **given), cases) for b in bundles)] for name, given in options.items())
        show(["Dice", *bundles], rows)


if __name__ == "__main__":
    main()
