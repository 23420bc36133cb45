"""What `evaluate` returns, and its tables."""

from dataclasses import dataclass, field
from pathlib import Path

from medunet_monai.evaluation.scoring import TOLERANCE, Score, write_scores
from medunet_monai.evaluation.summary import (
    CASE_MEASURES,
    CLASS_MEASURES,
    TITLES,
    case_means,
    distance_unit,
    finite_mean,
    summarise,
    unmatched,
)
from medunet_monai.io.atomic import write_text
from medunet_monai.tables import csv_text, markdown_table, markdown_text

_MOST_NOTES = 8


@dataclass
class Evaluation:
    rows: list[Score] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)  # names of the cases that have no prediction
    problems: list[str] = field(default_factory=list)  # a line for each file that could not be scored
    notes: list[str] = field(default_factory=list)  # how the classes were matched, and what was unusual
    tolerance: float = TOLERANCE  # of surface Dice

    @property
    def complete(self) -> bool:
        return not (self.missing or self.problems)

    def table(self) -> str:
        """The means as Markdown, and a line that says what they leave out. `missing` and `problems` name those."""
        notes = [f"Scored {len({row.case for row in self.rows})} case(s)."]
        if not self.complete:
            notes[0] += f" Not in the means: {len(self.missing)} without a prediction, {len(self.problems)} problem(s)."
        if not self.rows:
            return notes[0] + "\n"
        whole = (f"{TITLES[name]} {finite_mean(case_means(self.rows, name).values()):.4f}." for name in CASE_MEASURES)
        notes += [
            " ".join(whole),
            f"Distances are in {distance_unit(self.rows)}, and surface Dice allows {self.tolerance:g}.",
        ]
        notes += map(markdown_text, self.notes[:_MOST_NOTES])
        if self.notes[_MOST_NOTES:]:
            notes.append(f"There are {len(self.notes) - _MOST_NOTES} more such notes.")
        if count := unmatched(self.rows):
            notes.append(f"A class is in only one of the two maps {count} time(s): the mean distances omit those.")
        lines = summarise(self.rows)
        titles = {"sequence": "Sequence"} if len({line["sequence"] for line in lines}) > 1 else {}
        titles |= {"class_name": "Class", "cases": "Cases"} | {name: TITLES[name] for name in CLASS_MEASURES}
        table = markdown_table(list(titles.values()), ([line[name] for name in titles] for line in lines))
        return table + "\n" + "\n".join(notes) + "\n"

    def write(self, folder: Path) -> None:
        """Writes scores.csv, summary.csv and summary.md."""
        write_scores(self.rows, folder / "scores.csv")
        header = ["sequence", "class_name", "cases", "unmatched", *CLASS_MEASURES]
        write_text(
            folder / "summary.csv", csv_text(header, ([line[name] for name in header] for line in summarise(self.rows)))
        )
        left_out = [f"No prediction for {name}." for name in self.missing] + self.problems
        listing = "".join(f"\n- {markdown_text(line)}" for line in left_out)
        write_text(folder / "summary.md", self.table() + (listing + "\n" if listing else ""))
