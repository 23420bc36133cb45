"""The work around the network, in a process that is already running. It uses only what every release has.

    python scripts/benchmark_overhead.py SMALL_SCAN LARGE_SCAN DICOM_FOLDER

The last line printed is JSON: seconds from file to report with a trivial network, and seconds to read the series.
"""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import medunet_monai
from medunet_monai.io.read import read_scan

_TRIVIAL = {"network": {"_target_": "toy_networks.Discs", "classes": 5}, "engine": "torch", "trust": True}


def best_seconds(job: Callable[[], object], rounds: int = 2) -> float:
    times = []
    for _ in range(rounds):
        began = time.perf_counter()
        job()
        times.append(time.perf_counter() - began)
    return min(times)


def predict(scan: Path, **options: object) -> None:
    with tempfile.TemporaryDirectory() as output_dir:
        medunet_monai.predict(scan, output_dir, **options)


if __name__ == "__main__":
    small, large, series = map(Path, sys.argv[1:])
    predict(small, **_TRIVIAL)
    jobs = (partial(predict, large, **_TRIVIAL), partial(read_scan, series))
    print(f"\n{json.dumps([best_seconds(job) for job in jobs])}")
