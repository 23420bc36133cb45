"""How well the confidence tells wrong organs from sound ones, on scans with artefacts that training never drew.

    python scripts/benchmark_confidence.py SET [--bundle NAME] [--repeats N] [--fit]

Each scan is segmented as it is, and with each artefact at a random strength. `--fit` also prints the weights for
`measuring/confidence.py`: give it training patients, and keep unseen ones for the figures.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from artefacts import ARTEFACTS
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from medunet_monai.datasets.classes import with_classes
from medunet_monai.datasets.layouts import open_dataset
from medunet_monai.datasets.records import LabelledScan
from medunet_monai.inference.segmenter import Segmenter, label_array
from medunet_monai.measuring.confidence import evidence
from medunet_monai.measuring.findings import Kind
from medunet_monai.measuring.measurement import Organ, measure_labels
from medunet_monai.scan import Scan
from medunet_monai.tables import markdown_table

SOUND_DICE = 0.8
STRENGTHS = (0.2, 0.9)


@dataclass(frozen=True, kw_only=True)
class Trial:
    """One organ that the segmenter found in one scan."""

    artefact: str
    is_sound: bool
    is_cut: bool
    organ: Organ
    signs: dict[str, float]


def spoiled(case: LabelledScan, repeats: int, random: np.random.Generator) -> Iterator[tuple[str, Scan]]:
    yield "none", case.scan
    for name, artefact in [*ARTEFACTS.items()] * repeats:
        voxels = artefact(case.scan.voxels[0].astype(np.float32), case.labels, random.uniform(*STRENGTHS), random)
        yield name, replace(case.scan, voxels=voxels[None].astype(np.float32))


def trials_of(segmenter: Segmenter, artefact: str, scan: Scan, truth: np.ndarray) -> Iterator[Trial | None]:
    """None for an organ that was not found at all. It has no confidence, and would flatter the figures as 0."""
    plan, item = segmenter.plan, segmenter.segment(segmenter.prepare({"image": scan}))
    labels, signals = label_array(item), item["confidence"]
    frame = measure_labels(scan, labels, plan, signals=signals).frames[0]
    for index, (name, organ) in enumerate(frame.organs.items(), 1):
        if organ.confidence is None:
            yield None
            continue
        found, wanted = labels[0] == index, truth == index
        is_cut = any(finding.kind is Kind.CUT and finding.class_name == name for finding in frame.findings)
        signs = evidence(scan, frame.extents, {key: rows[0] for key, rows in signals.items()}, plan, index, cut=is_cut)
        dice = 2 * np.sum(found & wanted) / (found.sum() + wanted.sum())
        yield Trial(artefact=artefact, is_sound=dice >= SOUND_DICE, is_cut=is_cut, organ=organ, signs=signs)


def row(title: str, trials: list[Trial]) -> list[object]:
    def doubted(some: list[Trial]) -> str:
        return f"{sum(trial.organ.status == 'doubtful' for trial in some)} of {len(some)}"

    wrong, sound = ([trial for trial in trials if trial.is_sound == side] for side in (False, True))
    scores = [trial.organ.confidence for trial in trials]
    area = f"{roc_auc_score([trial.is_sound for trial in trials], scores):.3f}" if wrong and sound else None
    return [title, area, doubted(wrong), doubted([trial for trial in sound if not trial.is_cut])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", type=Path)
    parser.add_argument("--bundle", default="mu_net")
    parser.add_argument("--repeats", type=int, default=2, help="strengths of each artefact for each scan")
    parser.add_argument("--fit", action="store_true")
    arguments = parser.parse_args()
    segmenter, random = Segmenter(arguments.bundle), np.random.default_rng(0)
    cases = with_classes(open_dataset(arguments.set), segmenter.plan.class_names).cases
    outcomes = [
        trial
        for case in (case.read() for case in cases)
        for artefact, scan in spoiled(case, arguments.repeats, random)
        for trial in trials_of(segmenter, artefact, scan, case.labels)
    ]
    trials = [trial for trial in outcomes if trial]
    rows = [row(name, [trial for trial in trials if trial.artefact == name]) for name in ("none", *ARTEFACTS)]
    header = ["Artefact", "Area under the ROC curve", "Wrong organs doubted", "Sound, whole organs doubted"]
    print(markdown_table(header, [*rows, row("All", trials)]))
    print(f"{len(outcomes) - len(trials)} more organs were not found at all.")
    if arguments.fit:
        signs = [list(trial.signs.values()) for trial in trials]
        model = LogisticRegression(max_iter=1000).fit(signs, [trial.is_sound for trial in trials])
        weights = dict(zip(trials[0].signs, model.coef_[0].round(2).tolist(), strict=True))
        print(f"BIAS = {model.intercept_[0]:.2f}\nWEIGHTS = {weights}")


if __name__ == "__main__":
    main()
