"""Entries as the results page's tables."""

from collections.abc import Mapping, Sequence
from statistics import mean

from comparisons.contests import Entry
from medunet_monai.evaluation.comparison import Line, compare, difference_text, spread_text
from medunet_monai.tables import markdown_table

_TITLES = {
    "unet": "U-Net",
    "mu_net": "MU-Net",
    "medu_net": "MEDU-Net+",
    "nnunet": "nnU-Net 2D",
    "unet_plus_plus": "UNet++",
    "vnet": "V-Net",
    "multires_unet": "MultiResUNet",
    "ce_net": "CE-Net",
    "segnet": "SegNet",
    "ma_unet": "MA-Unet",
    "mdu_net": "MDU-Net",
    "diu_net": "DIU-Net",
    "mecau_net": "MECAU-Net",
    "no_focal_term": "Ours with γ = 0",
    "focal_term": "Ours with γ = 2",
    "papers_loss": "The paper's",
    "chaos": "CHAOS",
    "chase_db1": "CHASE_DB1",
    "skin": "Skin",
    "hippocampus": "Hippocampus",
    "isbi2012": "ISBI 2012",
}
_DIFFERENCE = "Dice difference (95% CI)"


def _lines(entries: Sequence[Entry]) -> tuple[Line, ...]:
    return compare([entry.result for entry in entries]).lines


def _overlaps(line: Line) -> dict[str, str | None]:
    cells = {"Dice": spread_text(line.measures["dice"]), "IoU": spread_text(line.measures["iou"])}
    if len(line.class_dice) > 1:
        cells["Weakest class's Dice"] = f"{min(one.mean for one in line.class_dice.values()):.3f}"
    return cells


def _table(rows: Sequence[Mapping[str, object]]) -> str:
    return markdown_table(list(rows[0]), [list(row.values()) for row in rows])


def _membrane_dice(line: Line) -> str:
    """The membrane is the background class, so its IoU follows from the mean IoU and the interior's."""
    overlaps = [2 * row.mean_iou - row.iou for folds in line.result.seeds for rows in folds for row in rows]
    return f"{mean(2 * iou / (1 + iou) for iou in overlaps):.3f}"


def networks_table(entries: Sequence[Entry], *, membrane: bool = False) -> str:
    return _table(
        [
            {
                "Network": _TITLES[line.result.name],
                "Million parameters": f"{line.result.parameters / 1e6:.1f}",
                "Seconds per case": f"{line.result.seconds_per_case:.2g}",
                "Steps": entry.steps,
                **_overlaps(line),
                **({"Membrane's Dice": _membrane_dice(line)} if membrane else {}),
                _DIFFERENCE: difference_text(line.difference),
            }
            for entry, line in zip(entries, _lines(entries), strict=True)
        ]
    )


def losses_table(entries: Sequence[Entry]) -> str:
    return _table(
        [
            {
                "Loss": _TITLES[line.result.name],
                **_overlaps(line),
                "Dice's SD over seeds": f"{line.seed_deviation:.3f}",
                _DIFFERENCE: difference_text(line.difference),
            }
            for line in _lines(entries)
        ]
    )


def defaults_table(entries: Mapping[str, Entry], minutes: Mapping[str, float]) -> str:
    """`entries` holds one for each set."""
    rows = []
    for name, entry in entries.items():
        overlaps = _overlaps(_lines([entry])[0])
        rows.append([_TITLES[name], minutes[name], entry.steps, overlaps["Dice"], overlaps["IoU"]])
    return markdown_table(["Set", "Minutes", "Steps", "Dice", "IoU"], rows)
