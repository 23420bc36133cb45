"""The comparisons of networks and losses. DATA holds chaos, chase_db1, isbi2012, skin and hippocampus.

    python scripts/results.py DATA OUTPUT_DIR [--tables NAME ...] [--time_factor F] [--all_folds]

Each table is printed as soon as its runs are done. A stopped command goes on when it is repeated.
"""

import argparse
import json
from dataclasses import dataclass
from pathlib import Path
from statistics import mean
from typing import Any

import medunet_monai
from medunet_monai.evaluation.comparison import Comparison
from medunet_monai.process import reuse_freed_memory

MINUTES = {"chaos": 15, "chase_db1": 15, "isbi2012": 10, "skin": 10, "hippocampus": 5}
MAIN = ("unet", "mu_net", "medu_net")
FIELD = ("unet_plus_plus", "vnet", "multires_unet", "ce_net", "segnet", "ma_unet", "mdu_net", "diu_net", "mecau_net")
ABLATIONS = tuple(f"ablation_{part}" for part in ("none", "encoder", "skips", "decoder", "loss"))
LOSSES: dict[str, dict[str, Any]] = {
    "no_focal_term": {"loss::gamma": 0},
    "focal_term": {"loss::gamma": 2},
    "papers_values": {"loss": {"_target_": "medunet_monai.GDLFocalLoss"}},
}


@dataclass(frozen=True)
class Table:
    """Differences are from the first network. Tables of one set share their runs."""

    dataset: str
    networks: tuple[str, ...]
    all_folds: bool = False
    seeds: int = 1


TABLES = {
    **{f"{name}_default": Table(name, ("mu_net",), all_folds=name == "isbi2012") for name in MINUTES},
    **{name: Table(name, MAIN) for name in MINUTES},
    "field": Table("hippocampus", MAIN + FIELD),
    "ablations": Table("hippocampus", ABLATIONS),
    "mu_net_paper": Table("isbi2012", ("mu_net_paper",)),
    "medu_net_paper": Table("isbi2012", ("medu_net_paper",)),
    **{f"{name}_losses": Table(name, tuple(LOSSES), seeds=3) for name in ("chaos", "chase_db1")},
}


def compare(table: Table, options: argparse.Namespace) -> Comparison:
    own_fold = "published" if table.dataset == "chase_db1" else 0
    networks = [options.output_dir / f"{name}.json" if name in LOSSES else name for name in table.networks]
    comparison = medunet_monai.crossval(
        options.data / table.dataset,
        options.output_dir / table.dataset,
        networks,
        fold=() if options.all_folds or table.all_folds else own_fold,
        seeds=table.seeds,
        max_minutes=round(options.time_factor * MINUTES[table.dataset], 2),
    )
    assert comparison
    return comparison


def membrane_dice(comparison: Comparison) -> str:
    """The membrane is the background class, so its IoU follows from the mean IoU and the interior's."""
    lines = []
    for result in (line.result for line in comparison.lines):
        overlaps = [2 * row.mean_iou - row.iou for folds in result.seeds for rows in folds for row in rows]
        lines.append(f"Membrane Dice of {result.name}: {mean(2 * iou / (1 + iou) for iou in overlaps):.3f}")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("output_dir", type=Path)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES, metavar="NAME", help=" ".join(TABLES))
    parser.add_argument("--time_factor", type=float, default=1, help=f"scales each run's minutes: {MINUTES}")
    parser.add_argument("--all_folds", action="store_true", help="for a GPU")
    options = parser.parse_args()
    reuse_freed_memory()
    options.output_dir.mkdir(parents=True, exist_ok=True)
    for name, overlay in LOSSES.items():
        (options.output_dir / f"{name}.json").write_text(json.dumps(overlay))
    for name in options.tables:
        comparison = compare(TABLES[name], options)
        print(f"\n## {name}\n\n{comparison.markdown()}", flush=True)
        if TABLES[name].dataset == "isbi2012":
            print(membrane_dice(comparison), flush=True)


if __name__ == "__main__":
    main()
