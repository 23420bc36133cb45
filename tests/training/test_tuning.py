import csv
import json

import pytest

import medunet_monai as medunet
from medunet_monai.bundle.layout import read_json, read_metadata
from medunet_monai.errors import MedunetError
from medunet_monai.training import tuning
from tests.helpers import QUICK, write_phantoms


def test_a_search_resumes_prunes_keeps_the_best_and_never_scores_test_cases(tmp_path, monkeypatch):
    for part, first in (("train", 0), ("val", 2), ("test", 3)):
        write_phantoms(tmp_path / "set" / part, 2 if part == "train" else 1, first=first)
    out, options = tmp_path / "out", QUICK | {"epochs": None, "steps": 4, "trial_minutes": 1}
    # Each trial counts as a minute, and the fifth is made to look poor.
    monkeypatch.setattr(tuning._Search, "minutes_spent", lambda self: len(self._trials("COMPLETE", "PRUNED")))
    scored, score_cases, train = [], tuning.score_cases, tuning._Search._train

    def watched(cases, segmenter):
        scored.extend(case.name for case in cases)
        return score_cases(cases, segmenter)

    def train_or_die(self, trial, settings):
        if trial.number == 1:
            raise KeyboardInterrupt
        if trial.number == 4:
            trial.report = lambda _, step, report=trial.report: report(-1, step)
        return train(self, trial, settings)

    monkeypatch.setattr(tuning, "score_cases", watched)
    monkeypatch.setattr(tuning._Search, "_train", train_or_die)
    with pytest.raises(KeyboardInterrupt):
        medunet.tune(tmp_path / "set", out, max_minutes=4, **options)
    with pytest.raises(MedunetError, match="other settings: seed"):
        medunet.tune(tmp_path / "set", out, max_minutes=4, seed=1, **options)
    result = medunet.tune(tmp_path / "set", out, max_minutes=4, **options)

    with (out / "trials.csv").open() as file:
        rows = {row["trial"]: row for row in csv.DictReader(file)}
    assert [(number, row["state"]) for number, row in rows.items()] == [
        *((number, "complete") for number in "023"),
        ("4", "pruned"),
    ]
    assert float(rows["0"]["learning_rate"]) == 0.01 and len({row["loss::gamma"] for row in rows.values()}) == 4
    assert result.dice == max(float(row["dice"]) for row in rows.values())
    assert json.loads(result.overlay.read_text()).keys() == tuning.SPACE.keys()
    assert read_json(result.bundle / "train.json")["loss"]["gamma"] == result.settings["loss::gamma"]
    assert set(scored) == {"val/p2"} and read_metadata(result.bundle)["test"] is None
    assert (out / "search.png").stat().st_size > 1000
