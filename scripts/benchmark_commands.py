"""Whole commands side by side: each of our interfaces, the stock MONAI chain and nnU-Net 2D.

python scripts/benchmark_commands.py CHAOS WORK_DIR [--nnunet VENV] [--chase CHASE_DB1 --picture_bundle BUNDLE]
"""

import argparse
import os
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from common import LARGE_SHAPE, as_stored, hardware, measure, resampled, validation_scans
from nnunet_baseline import NnUNet
from PIL import Image

from medunet_monai.bundle.layout import shipped_folder
from medunet_monai.datasets.layouts import open_dataset
from medunet_monai.io.write import write_scan
from medunet_monai.tables import markdown_table

HERE = Path(__file__).parent
MEDUNET = [sys.executable, "-m", "medunet_monai"]
PICTURE = "large picture"
_QUICK_SECONDS = 15  # a command this quick is run three times, and its median counts


def write_inputs(options: argparse.Namespace) -> dict[str, Path]:
    """Named as nnU-Net needs them, so that every contender reads the same files."""
    scans = [case.scan for case in validation_scans(options.chaos)]
    sets = {"one scan": scans[:1], "eight scans": scans[:8], "large scan": [resampled(scans[0], LARGE_SHAPE)]}
    folders = {name: options.work_dir / name.replace(" ", "_") for name in sets}
    for name, chosen in sets.items():
        for index, scan in enumerate(chosen):
            write_scan(as_stored(scan), folders[name] / f"scan{index}_0000.nii.gz")
    if options.chase:
        folders[PICTURE] = options.work_dir / "picture"
        folders[PICTURE].mkdir(exist_ok=True)
        picture = Image.open(open_dataset(options.chase).cases[-1].images[0])
        picture.resize((2 * picture.width, 2 * picture.height)).save(folders[PICTURE] / "fundus_0000.png")
    return folders


def contenders(
    job: str, inputs: Path, out: Path, bundle: Path, nnunet: NnUNet | None
) -> Iterator[tuple[str, list[object]]]:
    predict = [*MEDUNET, "predict", inputs, out, "--bundle"]
    yield "medunet predict", [*predict, bundle]
    config = ["--config_file", bundle / "configs/inference.json", "--dataset_dir", inputs, "--output_dir", out]
    yield "monai.bundle run", [sys.executable, "-m", "monai.bundle", "run", *config]
    call = "import sys, medunet_monai; medunet_monai.predict(*sys.argv[1:])"
    yield "predict() from Python", [sys.executable, "-c", call, inputs, out, bundle]
    if job != PICTURE:
        yield "medunet predict, MEDU-Net+", [*predict, "medu_net"]
    yield "Stock MONAI chain", [sys.executable, HERE / "stock_predict.py", bundle, inputs, out]
    if nnunet:
        command = nnunet.command(2 if job == PICTURE else 1, inputs, out)
        yield "nnU-Net without mirroring", [*command, "--disable_tta"]
        if not job.startswith("large"):
            yield "nnU-Net", command
            yield "nnU-Net's network on our engine", [*predict, nnunet.as_bundle(1), "--trust"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chaos", type=Path)
    parser.add_argument("work_dir", type=Path)
    parser.add_argument("--nnunet", type=Path, help="a virtual environment with nnunetv2")
    parser.add_argument("--chase", type=Path, help="CHASE_DB1, for the large picture")
    parser.add_argument("--picture_bundle", type=Path, help="a bundle trained on it")
    parser.add_argument("--only", default="", help="a regular expression for 'job: contender'")
    options = parser.parse_args()
    if bool(options.chase) != bool(options.picture_bundle):
        parser.error("--chase and --picture_bundle go together")
    nnunet = options.nnunet and NnUNet(options.nnunet, options.work_dir / "nnunet")
    for number, dataset_dir in enumerate((options.chaos, options.chase), start=1):
        if nnunet and dataset_dir:
            nnunet.plan(number, dataset_dir)
    environment = dict(nnunet.environment if nnunet else os.environ)
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, (str(HERE), os.environ.get("PYTHONPATH"))))
    jobs, out, cells = write_inputs(options), options.work_dir / "out", dict[str, dict[str, str]]()
    for job, inputs in jobs.items():
        bundle = options.picture_bundle if job == PICTURE else shipped_folder("mu_net")
        for name, command in contenders(job, inputs, out, bundle, nnunet):
            runs: list[tuple[float, float]] = []
            while re.search(options.only, f"{job}: {name}") and len(runs) < 3:
                shutil.rmtree(out, ignore_errors=True)
                runs.append(measure(command, environment))
                if runs[-1][0] > _QUICK_SECONDS and (len(runs) > 1 or "our engine" not in name):
                    break
            if runs:
                seconds, gib = sorted(runs)[(len(runs) - 1) // 2][0], median(run[1] for run in runs)
                cells.setdefault(name, {})[job] = f"{seconds:.1f} s, {gib:.2f} GiB"
                print(f"{job}: {name}: {', '.join(f'{run[0]:.1f}' for run in runs)} s, {gib:.2f} GiB", flush=True)
    print(f"\n{hardware()}\n")
    print(markdown_table(["", *jobs], [[name, *map(row.get, jobs)] for name, row in cells.items()]))


if __name__ == "__main__":
    main()
