"""Every table of docs/results.md. DATA holds chaos, chaos_unseen, chase_db1, isbi2012, skin and hippocampus.

    python scripts/results.py DATA WORK_DIR --nnunet VENV [--into docs/results.md] [--only NAME ...]

Most runs are timed, so leave the machine alone. A stopped command goes on when it is repeated.
"""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path

from common import hardware, put_table
from comparisons.contests import LOSSES, NNUNET, Contest, Entry, Places, enter, on_single_cores
from comparisons.layout import defaults_table, losses_table, networks_table
from comparisons.partial_labels import kidney_fine_tuning, split_labels

MAIN = ("unet", "mu_net", "medu_net")
FIELD = ("unet_plus_plus", "vnet", "multires_unet", "ce_net", "segnet", "ma_unet", "mdu_net", "diu_net", "mecau_net")
DEFAULT_MINUTES = {"chaos": 15, "chase_db1": 15, "skin": 10, "hippocampus": 5}
FOLDS = {"chaos": 0, "chase_db1": "published", "skin": 0, "hippocampus": 0}
# These choose a default, so they score other patients than the rest. Coarse pixels pay for the seeds.
_FOR_LOSSES = {"bundle": "medu_net", "seeds": 3}
_COARSE = {"batch_size": 8, "plan_overrides": {"spacing": [4, 4], "window": [64, 64]}}
CONTESTS = {
    "chaos_losses": Contest("chaos", tuple(LOSSES), {"fold": 1, "steps": 400, **_FOR_LOSSES, **_COARSE}),
    "vessel_losses": Contest("chase_db1", tuple(LOSSES), {"fold": 0, "steps": 200, **_FOR_LOSSES}),
    "chaos": Contest("chaos", (*MAIN, NNUNET), {"fold": FOLDS["chaos"], "max_minutes": 5}),
    "hippocampus": Contest("hippocampus", MAIN + FIELD, {"fold": FOLDS["hippocampus"], "max_minutes": 1.5}),
    "chase_db1": Contest("chase_db1", MAIN, {"fold": FOLDS["chase_db1"], "max_minutes": 2}),
    "skin": Contest("skin", MAIN, {"fold": FOLDS["skin"], "max_minutes": 2}),
    "isbi2012": Contest("isbi2012", MAIN, {"max_minutes": 0.75, "plan_overrides": {"window": [64, 64]}}),
}
NAMES = ("defaults", "split_labels", "fine_tuning", *CONTESTS)


def _with_defaults(dataset: str, places: Places) -> Entry:
    contest = Contest(dataset, ("mu_net",), {"fold": FOLDS[dataset], "max_minutes": DEFAULT_MINUTES[dataset]})
    return enter(f"defaults/{dataset}", contest, "mu_net", places)


def tables(names: Sequence[str], places: Places) -> Iterator[tuple[str, str]]:
    chaos, partial = places.data / "chaos", places.work / "partial_labels"
    if "defaults" in names:
        entries = {dataset: _with_defaults(dataset, places) for dataset in DEFAULT_MINUTES}
        yield "defaults", defaults_table(entries, DEFAULT_MINUTES)
    if "split_labels" in names:
        _with_defaults("chaos", places)
        fully_labelled = places.work / "defaults/chaos/mu_net/fold_0"
        yield "split_labels", split_labels(chaos, partial, fully_labelled, DEFAULT_MINUTES["chaos"])
    if "fine_tuning" in names:
        yield "fine_tuning", kidney_fine_tuning(chaos, partial, places.data / "chaos_unseen")
    for name, entered in on_single_cores({name: CONTESTS[name] for name in names if name in CONTESTS}, places):
        is_of_losses = CONTESTS[name].networks[0] in LOSSES
        yield name, losses_table(entered) if is_of_losses else networks_table(entered, membrane=name == "isbi2012")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work_dir", type=Path)
    parser.add_argument("--nnunet", type=Path, required=True, help="a virtual environment with nnunetv2")
    parser.add_argument("--into", type=Path, metavar="PAGE", help="also put the tables into docs/results.md")
    parser.add_argument("--only", nargs="+", choices=NAMES, default=NAMES, metavar="NAME", help=" ".join(NAMES))
    options = parser.parse_args()
    print(hardware())
    places = Places(*(path.absolute() for path in (options.data, options.work_dir, options.nnunet)))
    for name, table in tables(options.only, places):
        print(f"\n## {name}\n\n{table}", flush=True)
        if options.into:
            put_table(table.strip(), name, options.into)


if __name__ == "__main__":
    main()
