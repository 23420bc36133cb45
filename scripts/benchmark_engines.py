"""Each engine's time for a slice, and how far the default one strays from fp32 on real scans.

    python scripts/benchmark_engines.py [CHAOS]

To cap the instruction set, run it with ONEDNN_MAX_CPU_ISA=AVX2 ATEN_CPU_CAPABILITY=avx2 MKL_ENABLE_INSTRUCTIONS=AVX2.
"""

import copy
import sys
import time
from collections.abc import Callable
from itertools import product
from pathlib import Path
from statistics import median

import numpy as np
import torch
from common import hardware, validation_scans

from medunet_monai.bundle.layout import SHIPPED
from medunet_monai.inference.engines import make_engine
from medunet_monai.inference.segmenter import Segmenter
from medunet_monai.metrics.overlap import confusion, overlap_scores
from medunet_monai.tables import markdown_table

_SIDE = 224
_CPU = torch.device("cpu")


@torch.no_grad()
def milliseconds(forward: Callable[[torch.Tensor], object], slices: torch.Tensor) -> float:
    began = time.perf_counter()
    forward(slices)
    return 1000 * (time.perf_counter() - began) / len(slices)


def forward_times(bundle: str) -> dict[str, float]:
    segmenter = Segmenter(bundle, **{"device": "cpu"})
    channels, plain = segmenter.plan.network_channels, copy.deepcopy(segmenter.network)
    plain.folded = False
    slices = torch.rand(8, channels, _SIDE, _SIDE)
    forwards: dict[str, Callable[[torch.Tensor], object]] = {
        "singly": lambda x: list(map(plain, x.split(1))),
        "by fours": lambda x: list(map(plain, x.split(4))),
    }
    for name, precision in product(("torch", "openvino"), ("fp32", "auto")):
        engine = make_engine(segmenter.network, channels, device=_CPU, name=name, precision=precision)
        forwards[f"{name}, {precision}"] = engine
    # In turns, as a machine's speed drifts. The first is a warm-up.
    turns = [{name: milliseconds(forward, slices) for name, forward in forwards.items()} for _ in range(6)]
    times = {name: median(turn[name] for turn in turns[1:]) for name in forwards}
    return {"Plain, fp32": min(times.pop("singly"), times.pop("by fours"))} | times


def agreement(bundle: str, chaos: Path) -> list[str]:
    fast, exact = Segmenter(bundle), Segmenter(bundle, **{"engine": "torch", "precision": "fp32"})

    def dice(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return overlap_scores(confusion(a, b, fast.plan.classes))["dice"][1:]

    between, lost = [], []
    for case in validation_scans(chaos):
        quick, slow = fast.label_scan(case.scan), exact.label_scan(case.scan)
        between.append(dice(quick, slow))
        lost.append(dice(slow, case.labels) - dice(quick, case.labels))
    return [bundle, f"{np.min(between):.4f}", f"{np.max(lost):.4f}", f"{np.mean(lost):.5f}"]


if __name__ == "__main__":
    times = {bundle: forward_times(bundle) for bundle in SHIPPED}
    rows = [
        [name, *(f"{own[name]:.1f} ms, {own['Plain, fp32'] / own[name]:.1f}×" for own in times.values())]
        for name in times[SHIPPED[0]]
    ]
    print(f"{hardware()}\n\n{markdown_table(['Engine, precision', *SHIPPED], rows)}")
    if sys.argv[1:]:
        header = ["Bundle", "Lowest Dice with fp32", "Largest loss against the truth", "Mean loss"]
        print(markdown_table(header, [agreement(bundle, Path(sys.argv[1])) for bundle in SHIPPED]))
