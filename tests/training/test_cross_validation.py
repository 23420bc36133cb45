import csv
import json
import shutil

import pytest

import medunet_monai as medunet
from medunet_monai.errors import MedunetError
from tests.helpers import QUICK, weights


def test_networks_are_compared_on_the_same_folds_and_finished_folds_are_kept(phantoms, tmp_path):
    overlay, out = tmp_path / "slow.json", tmp_path / "out"
    overlay.write_text(json.dumps({"learning_rate": 1e-4, "loss::gamma": 1}))
    options = QUICK | {"folds": 2, "epochs": 1}
    medunet.crossval(phantoms, out, ["mu_net"], **options)
    kept = out / "mu_net/fold_0/models/model.pt"
    written = kept.stat().st_mtime_ns
    shutil.rmtree(out / "mu_net/fold_1")
    comparison = medunet.crossval(phantoms, out, ["mu_net", overlay], **options)
    assert kept.stat().st_mtime_ns == written
    assert json.loads((out / "slow/fold_1/train.json").read_text())["loss"]["gamma"] == 1
    with (out / "comparison.csv").open() as file:
        rows = [(row["network"], row["folds"], row["paired_patients"]) for row in csv.DictReader(file)]
    assert rows == [("mu_net", "2", ""), ("slow", "2", "4")]
    assert (out / "comparison.md").read_text(encoding="utf-8") == comparison.markdown()
    assert (out / "comparison.png").stat().st_size > 1000
    with pytest.raises(MedunetError, match="other settings: epochs"):
        medunet.crossval(phantoms, out, ["mu_net"], **options | {"epochs": 2})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"networks": ["mu_net", "u-net"]}, "no network u-net"),
        ({"networks": ["unet", "unet"]}, "one name"),
        ({"fold": "all"}, "holds nothing out"),
        ({"fold": [7]}, "fold must be"),
        ({"epoch": 1}, "Did you mean epochs"),
    ],
)
def test_mistakes_are_named_before_any_training(options, message, phantoms, tmp_path):
    with pytest.raises(MedunetError, match=message):
        medunet.crossval(phantoms, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_seeds_repeat_each_run(phantoms, tmp_path):
    comparison = medunet.crossval(phantoms, tmp_path, fold=0, seeds=2, **QUICK | {"epochs": 1})
    first, second = (weights(tmp_path / "mu_net" / name) for name in ("fold_0", "fold_0_seed_1"))
    assert not first["classifier.weight"].equal(second["classifier.weight"])
    assert len(comparison.lines[0].result.seeds) == 2
