"""MONAI's own parts, put where a MONAI user puts them, do what MONAI documents or are refused by name."""

import json
import sys
from itertools import islice

import numpy as np
import pytest
import torch

import medunet_monai as medunet
from medunet_monai.augmentation.stock import Augmentation
from medunet_monai.bundle.layout import read_metadata
from medunet_monai.bundle.load import load_plan
from medunet_monai.configs.opening import open_config
from medunet_monai.configs.trust import read_untrusted
from medunet_monai.errors import MedunetError
from tests.helpers import QUICK, weights

BOTH = {"keys": ["image", "label"], "prob": 1}
WARP = BOTH | {"mode": ["bilinear", "nearest"], "padding_mode": "zeros"}
IMAGE = {"keys": "image", "prob": 1}
FROM_ENGINE = "$monai.handlers.from_engine(['pred', 'label'])"
LOSS = "$monai.handlers.from_engine(['loss'], first=True)"
ONE_STEP = {"steps": 1, "batch_size": 2, "device": "cpu"}


@pytest.fixture(scope="module")
def windows(phantoms, tmp_path_factory):
    """Gives a batch as the config's transforms make it, with the given ones in place of ours."""
    options = QUICK | {"dataset_dir": phantoms, "output_dir": tmp_path_factory.mktemp("windows"), "batch_size": 8}
    parser = open_config("mu_net", "train", options=options)
    batches, run = parser.get_parsed_content("train::dataset"), parser.get_parsed_content("training_run")

    def batch(*transforms):
        parser["train::preprocessing::transforms"] = list(transforms)
        batches.augmentation, batches.step = (
            Augmentation(parser.get_parsed_content("train::preprocessing"), run.plan),
            0,
        )
        batches.augmentation.try_out(batches.canvases(np.random.default_rng(0), 2))
        with torch.random.fork_rng():
            return next(islice(batches, 1))

    yield batch
    run.close()


@pytest.mark.parametrize("axis", [0, 1])
def test_a_flip_mirrors_the_axis_that_it_names(windows, axis):
    plain, flipped = windows(), windows({"_target_": "RandFlipd", "spatial_axis": axis, **BOTH})
    assert plain["label"].any()
    for key in ("image", "label"):
        assert torch.equal(flipped[key], plain[key].flip(2 + axis))


def test_each_window_gets_a_draw_of_its_own(windows):
    plain, shifted = windows(), windows({"_target_": "RandShiftIntensityd", "offsets": 1, **IMAGE})
    offsets = (shifted["image"] - plain["image"]).flatten(1)
    assert offsets.std(1).max() < 1e-5 and len(offsets.mean(1).round(decimals=3).unique()) == 8


@pytest.mark.parametrize(
    "transform",
    [
        {"_target_": "RandAffined", "rotate_range": 0.5, "scale_range": 0.1, **WARP},
        {"_target_": "Rand2DElasticd", "spacing": [12, 12], "magnitude_range": [0.2, 0.3], **WARP},
        {"_target_": "RandRotated", "range_x": 0.6, **WARP},
        {"_target_": "RandGridDistortiond", "distort_limit": 0.2, **WARP},
        {"_target_": "RandZoomd", "min_zoom": 1.1, "max_zoom": 1.2, "mode": ["bilinear", "nearest"], **BOTH},
        {"_target_": "RandRotate90d", **BOTH},
        {"_target_": "RandAxisFlipd", **BOTH},
    ],
    ids=lambda transform: transform["_target_"],
)
def test_a_warp_moves_the_labels_with_the_image(windows, transform):
    plain, warped = windows(), windows(transform)
    assert warped["image"].shape == plain["image"].shape and not torch.equal(warped["label"], plain["label"])
    for organ in plain["label"].unique()[1:]:
        before, after = (batch["image"][batch["label"] == organ] for batch in (plain, warped))
        assert 0.6 < len(after) / len(before) < 1.6
        assert abs(after.median() - before.median()) < 0.05


@pytest.mark.parametrize(
    ("transform", "effect"),
    [
        ({"_target_": "RandScaleIntensityd", "factors": [1, 1]}, lambda a, b: torch.allclose(b, 2 * a)),
        ({"_target_": "RandGaussianNoised", "std": 0.5, "sample_std": False}, lambda a, b: 0.48 < (b - a).std() < 0.52),
        ({"_target_": "RandAdjustContrastd", "gamma": [3, 3]}, lambda a, b: b.mean() < 0.8 * a.mean()),
        (
            {"_target_": "RandGaussianSmoothd", "sigma_x": [2, 2], "sigma_y": [2, 2]},
            lambda a, b: b.diff().abs().mean() < 0.5 * a.diff().abs().mean(),
        ),
        (
            {"_target_": "RandCoarseDropoutd", "holes": 1, "spatial_size": [5, 5], "fill_value": 9},
            lambda a, b: (b == 9).sum() == 25 * len(a),
        ),
    ],
    ids=["scale", "noise", "contrast", "smooth", "dropout"],
)
def test_an_intensity_transform_has_its_effect_and_leaves_the_labels(windows, transform, effect):
    plain, changed = windows(), windows(transform | IMAGE)
    assert effect(plain["image"], changed["image"]) and torch.equal(plain["label"], changed["label"])


def test_a_choice_may_mix_ours_with_monais(windows):
    choice = [{"_target_": "medunet_monai.RandNoised", "prob": 1}, {"_target_": "RandGaussianNoised", **IMAGE}]
    assert not torch.equal(windows({"_target_": "OneOf", "transforms": choice})["image"], windows()["image"])


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        ({"_target_": "RandAffined", "rotate_range": 0.5, **BOTH, "prob": 0.01}, "RandAffined.*nearest"),
        ({"_target_": "RandFlipd", **IMAGE}, "RandFlipd moves the image away from its label"),
        ({"_target_": "RandFlipd", "spatial_axis": 2, **BOTH}, "RandFlipd cannot work on a 2D"),
        ({"_target_": "NormalizeIntensityd", "keys": "image"}, "NormalizeIntensityd.*validate::preprocessing"),
    ],
)
def test_a_transform_that_cannot_work_is_named(windows, transform, message):
    with pytest.raises(MedunetError, match=message):
        windows(transform)


def test_training_reads_the_preprocessing_that_validation_reads(phantoms, tmp_path):
    def pixels(name, **changes):
        options = QUICK | {"dataset_dir": phantoms, "output_dir": tmp_path / name, "plan_overrides::skip_air": False}
        stack = open_config("mu_net", "train", options=options | changes).get_parsed_content("train::dataset").stacks[0]
        return stack.image.float(), stack.label.clone()

    swapped = {"validate::preprocessing::transforms::2": {"_target_": "NormalizeIntensityd", "keys": "image"}}
    turned = {"+validate::preprocessing::transforms": [{"_target_": "Orientationd", "keys": "image", "axcodes": "RAS"}]}
    plain, normalised, oriented = pixels("plain"), pixels("normalised", **swapped), pixels("oriented", **turned)
    assert plain[0].min() >= 0 and abs(normalised[0].mean()) < 0.02 and abs(normalised[0].std() - 1) < 0.02
    assert torch.equal(plain[0], oriented[0]) and torch.equal(plain[1], oriented[1])


NETWORKS = {
    "SwinUNETR": ({"feature_size": 12, "depths": [1, 1, 1, 1]}, 32),
    "DynUNet": (
        {
            "kernel_size": [3] * 6,
            "strides": [1, 2, 2, 2, 2, 2],
            "upsample_kernel_size": [2] * 5,
            "filters": [4] * 6,
            "deep_supervision": True,
            "deep_supr_num": 2,
        },
        32,
    ),
    "SegResNetDS": ({"init_filters": 4, "dsdepth": 2}, 16),
    "UNETR": ({"img_size": "$@plan.window", "feature_size": 2, "hidden_size": 12, "mlp_dim": 12, "num_heads": 1}, None),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_a_stock_network_reveals_its_size_learns_and_needs_no_trust(name, phantoms, tmp_path):
    arguments, multiple = NETWORKS[name]
    options = ONE_STEP | {"network_def": {"_target_": name, "spatial_dims": 2, **arguments}}
    bundle = medunet.train(phantoms, tmp_path / "run", **options)
    plan = load_plan(bundle)
    assert plan.size_multiple == multiple if multiple else plan.fixed_window
    assert read_metadata(bundle)["name"] == name and read_metadata(bundle)["validation"]["cases"] == 1
    assert medunet.segment(phantoms / "images/p0.nii.gz", bundle, engine="torch").shape == (1, 48, 40, 8)
    if name == "DynUNet":
        unchanged = weights(medunet.train(phantoms, tmp_path / "still", learning_rate=0, **options))
        heads = [key for key in unchanged if key.startswith("deep_supervision_heads") and key.endswith("weight")]
        assert len(heads) == 2 and not any(torch.equal(unchanged[key], weights(bundle)[key]) for key in heads)


OWN_NETWORK = """
import torch

class Net(torch.nn.Conv2d):
    def __init__(self, in_channels, out_channels):
        super().__init__(in_channels, out_channels, 1)
"""


def test_a_class_in_the_working_folder_trains_and_predicts(phantoms, tmp_path, monkeypatch):
    from medunet_monai.cli import main

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", [entry for entry in sys.path if entry not in ("", ".")])
    (tmp_path / "own_network.py").write_text(OWN_NETWORK)
    main(["train", str(phantoms), "run", "--steps", "1", "--set", 'network_def={"_target_": "own_network.Net"}'])
    main(["predict", str(phantoms / "images/p0.nii.gz"), "out", "--bundle", "run", "--trust", "--engine", "torch"])
    assert set(weights(tmp_path / "run")) == {"weight", "bias"} and (tmp_path / "out/p0_seg.nii.gz").is_file()


def test_stock_metrics_and_handlers_see_what_they_expect(phantoms, tmp_path, capsys):
    from mlflow import MlflowClient

    uri = f"sqlite:///{tmp_path}/mlruns.db"
    scheduler = {"_target_": "torch.optim.lr_scheduler.StepLR", "optimizer": "@optimizer", "step_size": 1, "gamma": 0.5}
    options = QUICK | {
        "epochs": 9,
        "validate::key_metric": {
            "stock": {"_target_": "MeanDice", "include_background": False, "output_transform": FROM_ENGINE}
        },
        "validate::handlers": [
            {
                "_target_": "EarlyStopHandler",
                "patience": 1,
                "min_delta": 9,
                "score_function": "$lambda e: e.state.metrics['stock']",
            },
            {
                "_target_": "CheckpointSaver",
                "save_dir": "$@output_dir + '/best'",
                "save_dict": {"model": "@network"},
                "save_key_metric": True,
                "key_metric_filename": "best.pt",
            },
        ],
        "train::handlers": [
            {"_target_": "StatsHandler", "tag_name": "train_loss", "output_transform": LOSS},
            {"_target_": "LrScheduleHandler", "lr_scheduler": scheduler},
            {"_target_": "MLFlowHandler", "tracking_uri": uri, "output_transform": LOSS, "close_on_complete": True},
        ],
        "dataset_dir": phantoms,
        "output_dir": str(tmp_path / "run"),
    }
    parser = open_config("mu_net", "train", options=options)
    trainer, validator = map(parser.get_parsed_content, ("train::trainer", "validate::evaluator"))
    trainer.run()
    assert trainer.state.epoch == 2 and read_metadata(tmp_path / "run")["training"]["epochs"] == 2
    assert validator.state.metrics["stock"] == pytest.approx(validator.state.metrics["val_mean_dice"], abs=1e-4)
    assert torch.load(tmp_path / "run/best/best.pt").keys() == weights(tmp_path / "run").keys()
    assert "train_loss: " in capsys.readouterr().out and trainer.optimizer.param_groups[0]["lr"] == pytest.approx(
        0.01 / 4
    )
    client = MlflowClient(uri)
    (run,) = client.search_runs([experiment.experiment_id for experiment in client.search_experiments()])
    assert len(client.get_metric_history(run.info.run_id, "Loss")) == trainer.state.iteration


def test_a_bundle_trained_with_stock_parts_that_touch_no_file_needs_no_trust(phantoms, tmp_path):
    options = QUICK | {
        "epochs": 1,
        "loss": {"_target_": "DiceCELoss", "softmax": True, "to_onehot_y": True},
        "+train::preprocessing::transforms": [{"_target_": "RandAffined", "rotate_range": 0.2, **WARP}],
        "+validate::preprocessing::transforms": [{"_target_": "Orientationd", "keys": "image", "axcodes": "RAS"}],
        "validate::key_metric": {"iou": {"_target_": "MeanIoUHandler", "output_transform": FROM_ENGINE}},
        "train::handlers": [{"_target_": "StatsHandler", "output_transform": LOSS}],
    }
    bundle = medunet.train(phantoms, tmp_path / "run", **options)
    for name in ("train", "inference", "evaluate"):
        assert "Orientationd" in json.dumps(read_untrusted(bundle / f"configs/{name}.json"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": {"_target_": "DiceLoss"}}, "^DiceLoss cannot work in this run: ground truth"),
        ({"network_def": {"_target_": "SegResNet"}}, "^SegResNet cannot segment a window"),
        ({"network_def": {"_target_": "absent.Net"}}, "absent.Net, which cannot be imported"),
        ({"network_def": {"_target_": "UNet"}}, "^UNet cannot be built from the config"),
        ({"validate::key_metric": {"x": {"_target_": "MeanDice"}}}, "^MeanDice cannot work in this run"),
        ({"loss::gamma": "@gama"}, "refers to @gama"),
        ({"augmentation::flip": {"_target_": "RandFlipd", **BOTH}}, "Nothing reads augmentation::flip"),
    ],
)
def test_a_part_that_cannot_work_is_named_in_a_line_before_any_step(options, message, phantoms, tmp_path, monkeypatch):
    monkeypatch.setattr(medunet.Muon, "step", lambda _: pytest.fail("it began to train"))
    with pytest.raises(MedunetError, match=message) as error:
        medunet.train(phantoms, tmp_path / "run", **QUICK | options)
    assert "\n" not in str(error.value)


def test_our_transforms_and_handlers_are_addressed_by_name(phantoms, tmp_path):
    options = {"augmentation::window::degrees": 5, "augmentation::noise::_disabled_": True}
    options |= {"train::built_in::validation::time_share": 0, "dataset_dir": phantoms, "output_dir": tmp_path / "run"}
    part = open_config("mu_net", "train", options=QUICK | options).get_parsed_content
    steps = part("train::dataset").augmentation.transforms
    assert steps[0].degrees == 5 and not any(isinstance(step, medunet.RandNoised) for step in steps)
    assert part("train::built_in::validation").chore.share == 0
