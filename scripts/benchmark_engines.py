"""Each engine's time for a slice, and what the default path loses beside fp32 on every slice.

    python scripts/benchmark_engines.py CHAOS [--thin SCAN MASK CLASS]

`--thin` adds a real scan of thin slices, with a mask of one class. `benchmark_speed.py` runs this capped at AVX2.
"""

import argparse
import copy
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np
import torch
from common import hardware, resampled, validation_scans

from medunet_monai import Segmenter
from medunet_monai.bundle.calibration import calibration_of
from medunet_monai.bundle.layout import SHIPPED
from medunet_monai.inference.backends.choice import make_backend
from medunet_monai.io.read import read_scan
from medunet_monai.metrics.overlap import confusion, overlap_scores
from medunet_monai.scan import Scan
from medunet_monai.tables import markdown_table

Labelled = tuple[Scan, np.ndarray]
_SIDE = 224
_PLAIN = "Plain forward pass, fp32"
_BACKENDS = (("torch", "fp32"), ("openvino", "fp32"), ("openvino", "int8"), ("auto", "auto"))
_THIN_MM = 2


@torch.no_grad()
def milliseconds(forward: Callable[[torch.Tensor], object], slices: torch.Tensor) -> float:
    began = time.perf_counter()
    forward(slices)
    return 1000 * (time.perf_counter() - began) / len(slices)


def forward_times(segmenter: Segmenter) -> dict[str, float]:
    plain, cpu = copy.deepcopy(segmenter.network), torch.device("cpu")
    plain.folded = False
    slices = torch.rand(2 * torch.get_num_threads(), segmenter.plan.network_channels, _SIDE, _SIDE)
    forwards: dict[str, Callable[[torch.Tensor], object]] = {_PLAIN: lambda x: list(map(plain, x.split(1)))}
    for engine, precision in _BACKENDS:
        if precision == "int8" and not calibration_of(segmenter.network):
            continue
        backend = make_backend(segmenter.network, segmenter.plan, device=cpu, engine=engine, precision=precision)
        forwards["The default" if engine == "auto" else f"{engine}, {precision}"] = backend
    # In turns, as a machine's speed drifts. The first is a warm-up.
    turns = [{name: milliseconds(forward, slices) for name, forward in forwards.items()} for _ in range(4)]
    return {name: median(turn[name] for turn in turns[1:]) for name in forwards}


def thinned(scan: Scan, labels: np.ndarray) -> Labelled:
    shape = (*labels.shape[:2], round(labels.shape[2] * scan.spacing[2] / _THIN_MM))
    masks = Scan(voxels=np.stack([labels == index for index in range(labels.max() + 1)]), affine=scan.affine)
    return resampled(scan, shape), resampled(masks, shape).voxels.argmax(0)


def mean_dice(segmenter: Segmenter, cases: list[Labelled]) -> float:
    """Over the classes that each reference holds."""
    scores = []
    for scan, labels in cases:
        dice = overlap_scores(confusion(segmenter.label_scan(scan), labels, segmenter.plan.classes))["dice"]
        scores += list(dice[np.unique(labels)[1:]])
    return float(np.mean(scores))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chaos", type=Path)
    parser.add_argument("--thin", nargs=3, action="append", default=[], metavar=("SCAN", "MASK", "CLASS"))
    options = parser.parse_args()
    defaults = {bundle: Segmenter(bundle, **{"device": "cpu"}) for bundle in SHIPPED}
    times = [forward_times(segmenter) for segmenter in defaults.values()]
    names = [name for name in times[0] if all(name in own for own in times)]
    rows = [[name, *(f"{own[name]:.1f} ms, {own[_PLAIN] / own[name]:.1f}×" for own in times)] for name in names]
    print(f"{hardware()}\n\n{markdown_table(['Engine', *SHIPPED], rows)}", flush=True)

    thick = [(case.scan, case.labels) for case in validation_scans(options.chaos)[::2]]
    classes = defaults[SHIPPED[0]].plan.class_names
    sets = {
        "CHAOS": thick,
        f"CHAOS interpolated to {_THIN_MM} mm": [thinned(*case) for case in thick[1::3]],
        "Acquired thin": [
            (read_scan(scan), (read_scan(mask).voxels[0] > 0) * classes.index(name))
            for scan, mask, name in options.thin
        ],
    }
    rows = []
    for bundle, default in defaults.items():
        exact = Segmenter(bundle, **{"device": "cpu", "precision": "fp32", "every_slice": True})
        for name, cases in sets.items():
            if cases:
                reference, found = mean_dice(exact, cases), mean_dice(default, cases)
                rows.append(
                    [bundle, name, str(len(cases)), *(f"{x:.4f}" for x in (reference, found, reference - found))]
                )
    print(markdown_table(["Bundle", "Scans", "Count", "fp32, every slice", "The default", "Loss"], rows))


if __name__ == "__main__":
    main()
