"""A 512×512×300 scan from file to label file, in a process that is already running: the stock chain against ours.

    python scripts/benchmark_large_scan.py CHAOS

On a GPU a whole command is mostly Python's imports, which `benchmark_speed.py` counts and this leaves out.
It runs each contender once on the large scan, which a GPU does in seconds.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from common import LARGE_SHAPE, as_stored, hardware, resampled, validation_scans
from stock_predict import StockChain

import medunet_monai
from medunet_monai.bundle.layout import SHIPPED, shipped_folder
from medunet_monai.io.write import write_scan
from medunet_monai.tables import markdown_table


def seconds(job: Callable[[Path], object], warm_up: Path, scan: Path) -> float:
    job(warm_up)
    began = time.perf_counter()
    job(scan)
    return time.perf_counter() - began


def main(chaos: Path, work: Path) -> None:
    scan, files, rows = validation_scans(chaos)[0].scan, (work / "small.nii.gz", work / "large.nii.gz"), []
    for path, content in zip(files, (scan, resampled(scan, LARGE_SHAPE)), strict=True):
        write_scan(as_stored(content), path)
    for bundle in SHIPPED:
        stock = seconds(StockChain(shipped_folder(bundle), work / "stock"), *files)
        ours = seconds(partial(medunet_monai.predict, output_dir=work / bundle, bundle=bundle), *files)
        rows.append([bundle, f"{stock:.2f}", f"{ours:.2f}", f"{stock / ours:.1f}×"])
    print(f"{hardware()}\n\n{markdown_table(['Seconds', 'Stock', 'Ours', 'Gain'], rows)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), Path(folder))
