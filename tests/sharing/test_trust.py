import json

import pytest

import medunet_monai
from medunet_monai.bundle.layout import SHIPPED, read_metadata, shipped_folder
from medunet_monai.configs import trust
from medunet_monai.configs.opening import open_config
from medunet_monai.configs.trusted import TUNABLE
from medunet_monai.errors import BundleError
from tests.sharing.samples import edit, labels

UNET = {"_target_": "UNet", "spatial_dims": 2, "in_channels": 1, "out_channels": 2, "channels": [4, 8], "strides": [2]}


def touching(path):
    return f"$open({str(path)!r}, 'w').close()"


@pytest.mark.parametrize("name", ["inference", "train", "evaluate"])
def test_our_own_bundles_pass(trained, name):
    for root in (*trained.values(), *map(shipped_folder, SHIPPED)):
        assert "network_def" in trust.read_untrusted(root / "configs" / f"{name}.json")


@pytest.mark.parametrize(
    ("name", "item", "value"),
    [
        ("inference", "tta", "$print(1)"),
        ("inference", "imports", ["$import os"]),
        ("inference", "run", ["$@evaluator.run() or print(1)"]),
        ("inference", "_meta_", {"note": "$import os"}),
        ("inference", "tta", "%other.json::tta"),
        ("inference", "tta", "@nothing"),
        ("inference", "extra", {"_target_": "builtins.print"}),
        ("inference", "extra", {"_target_": ["builtins.print"]}),
        ("inference", "extra", {"_target_": "medunet_monai.train"}),
        ("inference", "extra", {"_target_": "medunet_monai.push"}),
        ("inference", "extra", {"_target_": "medunet_monai.TrainingRun"}),
        ("inference", "extra", {"_target_": "medunet_monai.load_ensemble", "bundles": ["other"]}),
        ("inference", "extra", {"_target_": "medunet_monai.MUNet"}),
        ("inference", "preprocessing::transforms::0", {"_target_": "SaveImaged", "keys": "image"}),
        ("inference", "preprocessing::transforms::0", {"_target_": "Lambdad", "keys": "image"}),
        ("inference", "preprocessing::_mode_", "debug"),
        ("inference", "preprocessing::_debug_", True),
        ("inference", "output_dir", "elsewhere"),
        ("inference", "dataset_dir", "@engine"),
        ("inference", "bundle_root", "elsewhere"),
        ("inference", "ensemble", ["other"]),
        ("inference", "members::bundles", "$@outputs.pending"),
        ("inference", "members::trust", True),
        ("inference", "outputs::output_dir", "@dataset_dir"),
        ("inference", "outputs::input_path", "elsewhere"),
        ("inference", "outputs::provenance", {"bundle": "another"}),
        ("inference", "dataset::data", [{"image": "elsewhere.nii"}]),
        ("inference", "network_def::features", [10**6] * 5),
        ("inference", "network_def::features", [4096] * 5),
        ("inference", "network_def", UNET | {"num_res_units": 4000}),
        ("inference", "network_def", UNET | {"kernel_size": 4001}),
        ("train", "training_run::output_dir", "elsewhere"),
        ("train", "training_run::trust", True),
        ("train", "label_with", "hf://someone/else"),
        ("train", "network_def", {"_target_": "medunet_monai.CENet", "pretrained": "a1_in1k"}),
        ("train", "loss::gamma", "$lambda e: e.state.metrics['a'].x()"),
        ("train", "loss::gamma", "$@plan.__class__"),
        ("train", "train::handlers", [{"_target_": "CheckpointSaver", "save_dir": "elsewhere"}]),
        ("train", "training_run::config", {"network_def": {}}),
        ("train", "train::dataset::cache_dir", "elsewhere"),
        ("train", "augmentation::curve::knots", 10**10),
    ],
)
def test_a_config_that_is_more_than_data_is_refused_by_item(bundle, name, item, value):
    edit(bundle, name, {item: value})
    with pytest.raises(BundleError, match=rf"{name}\.json: {item.split('::')[0]}.*--trust\.$"):
        open_config(bundle, name)


@pytest.mark.parametrize("extra", [{"outputs::output_dir": "a"}, {"outputs#output_dir": "a"}, {"": {"ensemble": "a"}}])
def test_a_key_cannot_stand_in_for_another_item(bundle, extra):
    path = bundle / "configs/inference.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | extra))
    with pytest.raises(BundleError, match="not a plain setting"):
        open_config(bundle, "inference")


@pytest.mark.parametrize(
    "changes",
    [
        {"network_def": UNET},
        {"widths": [8, 8, 8, 8, 8], "network_def::features": "@widths"},
        {"loss": {"_target_": "monai.losses.DiceCELoss", "softmax": True, "to_onehot_y": True}},
        {"optimizer": {"_target_": "torch.optim.SGD", "params": "$@network.parameters()", "lr": 0.1}},
        {"train::preprocessing::transforms::1": {"_target_": "RandGaussianNoised", "keys": "image"}},
        {"schedule::shape": "constant", "schedule::warmup": 0.1, "batch_size": 8},
    ],
)
def test_a_tuned_recipe_is_still_data(bundle, changes):
    edit(bundle, "train", changes)
    trust.read_untrusted(bundle / "configs/train.json")


def test_every_listed_component_exists():
    from monai.bundle import ComponentLocator
    from monai.utils import optional_import

    locator = ComponentLocator()
    for target in TUNABLE:
        module, _, name = target.rpartition(".")
        assert optional_import(module, name=name)[1] if module else locator.get_component_module_name(name), target


def test_code_runs_only_when_trusted_in_an_ensemble_too(bundle, trained, scan, tmp_path):
    mark = tmp_path / "ran"
    edit(bundle, "inference", {"initialize": [touching(mark)]})
    for use in (
        lambda **o: labels(scan, bundle, **o),
        lambda **o: labels(scan, trained["mu_net"], ensemble=[str(bundle)], **o),
    ):
        with pytest.raises(BundleError, match="--trust"):
            use()
        assert not mark.exists()
        use(trust=True)
        mark.unlink()


def test_the_users_own_options_may_run_code_and_logging_settings_never_do(bundle, scan, tmp_path):
    settings = bundle / "configs/logging.conf"
    settings.write_text(settings.read_text().replace("sys.stdout", f"open({str(tmp_path / 'log')!r}, 'w')"))
    labels(scan, bundle, initialize=[touching(tmp_path / "ran")])
    assert (tmp_path / "ran").exists()
    assert not (tmp_path / "log").exists()


def test_a_strangers_text_stays_text_in_a_bundle_tuned_from_it(bundle, clinic, tmp_path):
    edit(bundle, "metadata", {"name": "$import this <img src=x> ![a](b)\n# Heading"})
    tuned = medunet_monai.train(clinic, tmp_path / "tuned", bundle, finetune=True, epochs=1, batch_size=4, device="cpu")
    assert read_metadata(tuned)["training"]["started_from"].startswith(" $import")
    assert r"\$import this &lt;img src=x&gt; !\[a\](b) # Heading" in (tuned / "docs/README.md").read_text()
