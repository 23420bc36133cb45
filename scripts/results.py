"""Every run behind docs/results.md. DATA holds chaos, chase_db1, isbi2012, skin and hippocampus.

    python scripts/results.py DATA OUTPUT_DIR defaults            # MU-Net with no settings but a time limit
    python scripts/results.py DATA OUTPUT_DIR compare --time_factor 0.3
    python scripts/results.py DATA OUTPUT_DIR compare --all_folds --jobs 4   # with a GPU

`--jobs` runs share the machine. A stopped run goes on when its command is repeated.
"""

import argparse
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import mean

from medunet_monai.evaluation.scoring import read_scores
from medunet_monai.training.folder import RunFolder

DEFAULT_MINUTES = {"chaos": 15, "chase_db1": 15, "isbi2012": 10, "skin": 10, "hippocampus": 5}
MAIN = ("unet", "mu_net", "medu_net")
ABLATIONS = tuple(f"ablation_{part}" for part in ("none", "encoder", "skips", "decoder", "loss"))
# Each table's data set and networks. Differences are from the first network.
TABLES = {
    "chaos": ("chaos", MAIN),
    "chase_db1": ("chase_db1", MAIN),
    "skin": ("skin", MAIN),
    "hippocampus": ("hippocampus", (*MAIN, "unet_plus_plus", "vnet", "multires_unet")),
    "isbi2012": ("isbi2012", MAIN),
    "ablations": ("hippocampus", ABLATIONS),
    "mu_net_paper": ("isbi2012", ("mu_net_paper",)),
    "medu_net_paper": ("isbi2012", ("medu_net_paper",)),
}


def membrane_dice(runs: Path) -> float:
    """The membrane is the background class, so its IoU follows from the mean IoU and the interior's."""
    rows = [row for fold in runs.glob("fold_*") for row in read_scores(RunFolder(fold).scores)]
    return mean(2 * iou / (1 + iou) for iou in (2 * row.mean_iou - row.iou for row in rows))


def cross_validate(options: argparse.Namespace, table: str, networks: Sequence[str]) -> str:
    dataset = TABLES[table][0]
    minutes = round(options.time_factor * DEFAULT_MINUTES[dataset], 2)
    fold = [] if options.all_folds else ["--fold", "published" if dataset == "chase_db1" else "0"]
    folder = options.output_dir / options.part / table
    command = [sys.executable, "-m", "medunet_monai", "crossval", options.data / dataset, folder, *fold]
    done = subprocess.run(
        [*command, "--max_minutes", str(minutes), "--networks", *networks], text=True, capture_output=True
    )
    if done.returncode:
        return f"## {table}: {' '.join(networks)} failed\n\n{done.stderr[-2000:]}"
    text = f"## {table}\n\n{done.stdout[done.stdout.rindex('| Network') :]}"
    if dataset == "isbi2012":
        text += "".join(f"\nMembrane Dice of {name}: {membrane_dice(folder / name):.3f}" for name in networks)
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("output_dir", type=Path)
    parser.add_argument("part", choices=("defaults", "compare"))
    parser.add_argument("--time_factor", type=float, default=1, help=f"scales each run's minutes: {DEFAULT_MINUTES}")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--all_folds", action="store_true")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    options = parser.parse_args()
    if options.part == "defaults":
        for table in (table for table in options.tables if table in DEFAULT_MINUTES):
            print(cross_validate(options, table, ["mu_net"]), flush=True)
        return
    singly = [(table, [network]) for table in options.tables for network in TABLES[table][1]]
    together = [(table, TABLES[table][1]) for table in options.tables]  # by then all is trained, and only compared
    with ThreadPoolExecutor(options.jobs) as pool:
        for runs in (singly, together):
            for text in pool.map(lambda run: cross_validate(options, *run), runs):
                print(text, flush=True)


if __name__ == "__main__":
    main()
