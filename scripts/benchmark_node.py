"""The DICOM node against peers on loopback. docs/node.md has the figures.

python -m scripts.benchmark_node latency CHAOS    from the end of a series' quiet time to its SEG in the archive
python -m scripts.benchmark_node storm CHAOS      fifty series, four senders, three kills and an outage
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path

from pydicom import dcmread
from pydicom.dataset import Dataset
from pydicom.uid import generate_uid

from scripts.common import AVX2_ONLY
from tests.service.peers import Archive, NodeProcess, send, until
from tests.service.storm import storm

SLICES = 30


def t2_series(chaos: Path) -> list[Dataset]:
    """The first patient's T2 that has 30 slices."""
    for folder in sorted(chaos.glob("Train_Sets/MR/*/T2SPIR/DICOM_anon")):
        if len(files := sorted(folder.glob("*.dcm"))) == SLICES:
            return [dcmread(path) for path in files]
    raise SystemExit(f"{chaos} holds no T2 series of {SLICES} slices.")


def copies(images: list[Dataset], count: int) -> Iterator[list[Dataset]]:
    """Each with UIDs and pixels of its own, so that none is taken for a repeat."""
    for number in range(count):
        series = deepcopy(images)
        for index, image in enumerate(series):
            image.SeriesInstanceUID = generate_uid(entropy_srcs=[f"series {number}"])
            image.SOPInstanceUID = generate_uid(entropy_srcs=[f"image {number} {index}"])
            image.PixelData = number.to_bytes(2, "little") + image.PixelData[2:]
        yield series


def latency(folder: Path, images: list[Dataset], *, count: int, quiet_seconds: float = 1) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])  # the sender and the archive share the two cores
    archive, seconds = Archive(), []
    arguments = ("--send", archive.address, "--quiet_seconds", quiet_seconds, "--device", "cpu")
    try:
        with NodeProcess(folder, *arguments, environment=AVX2_ONLY | {"OMP_NUM_THREADS": "2"}) as node:
            for series in copies(images, count):
                assert not any(send(node.port, series))
                quiet_ends = time.monotonic() + quiet_seconds
                until(lambda: len(archive.times) > len(seconds))
                seconds.append(archive.times[-1] - quiet_ends)
    finally:
        archive.stop()
    print(f"{len(images)} slices of {images[0].Rows} x {images[0].Columns}, on two cores capped at AVX2")
    print(f"first {seconds[0]:.2f} s, median {statistics.median(seconds):.2f} s, slowest {max(seconds):.2f} s")


def endurance(folder: Path, images: list[Dataset], *, count: int, seed: int) -> None:
    sent = list(copies(images, count))
    outcome = storm(folder, sent, [], senders=4, kills=3, outage_seconds=10, quiet_seconds=5, seed=seed)
    whole = sum(
        outcome.results.get(series[0].SeriesInstanceUID) == [{image.SOPInstanceUID for image in series}]
        for series in sent
    )
    print(f"{count} series of {len(images)} slices; {sum(map(len, outcome.results.values()))} results in the archive")
    print(f"{whole} series with exactly one result, of all their slices; {outcome.rows} rows in the table")
    print(f"{outcome.repeats} objects sent again; {outcome.held} images left; exit {outcome.exit_code}")
    print("MiB in the node's last life:", ", ".join(f"{mib:.0f} at {done}" for done, mib in outcome.memory[-1]))
    if whole != count:
        raise SystemExit(outcome.log)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmark", choices=("latency", "storm"))
    parser.add_argument("chaos", type=Path)
    parser.add_argument("--series", type=int, help="default: 7 for latency, 50 for the storm")
    parser.add_argument("--step", type=int, default=1, help="send only every Nth slice")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    images = t2_series(options.chaos)[:: options.step]
    with tempfile.TemporaryDirectory() as folder:
        if options.benchmark == "latency":
            latency(Path(folder), images, count=options.series or 7)
        else:
            endurance(Path(folder), images, count=options.series or 50, seed=options.seed)


if __name__ == "__main__":
    main()
