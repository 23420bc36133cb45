"""How `medunet predict`'s time and memory grow with a scan's slices and a batch's scans.

python scripts/benchmark_scaling.py CHAOS
"""

import shutil
import sys
import tempfile
from pathlib import Path

from common import LARGE_SHAPE, as_stored, hardware, measure, resampled, validation_scans

from medunet_monai.io.write import write_scan
from medunet_monai.tables import markdown_table


def main(chaos: Path, work: Path) -> None:
    scans, jobs = [case.scan for case in validation_scans(chaos)], {}
    for slices in (3, 30, 300):
        shape = (*LARGE_SHAPE[:2], slices)
        jobs[" × ".join(map(str, shape))] = path = work / f"slices{slices}.nii.gz"
        write_scan(as_stored(resampled(scans[0], shape)), path)
    for count in (20, 200):
        jobs[f"{count} scans"] = folder = work / f"scans{count}"
        for index in range(count):
            path = folder / f"scan{index}.nii.gz"
            if index < len(scans):
                write_scan(as_stored(scans[index]), path)
            else:
                shutil.copy(folder / f"scan{index % len(scans)}.nii.gz", path)
    rows = []
    for name, inputs in jobs.items():
        seconds, gib = measure([sys.executable, "-m", "medunet_monai", "predict", inputs, work / "out" / name])
        rows.append([name, f"{seconds:.1f}", f"{gib:.2f}"])
    print(f"{hardware()}\n\n{markdown_table(['Input', 'Seconds', 'Peak GiB'], rows)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), Path(folder))
