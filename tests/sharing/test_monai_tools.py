import json

import monai.bundle
import numpy as np
import pytest
import torch
from monai.bundle import ConfigParser, ConfigWorkflow
from monai.transforms import LoadImage

from medunet_monai import export
from medunet_monai.bundle.layout import METADATA, PLAN, SHIPPED, WEIGHTS, shipped_folder
from medunet_monai.bundle.load import load_plan
from medunet_monai.configs.opening import open_config
from medunet_monai.errors import BundleError, underlying_error
from tests.sharing.samples import FORMAT_1, labels

TEXTS = ("schema", "version", "monai_version", "pytorch_version", "numpy_version", "task", "description", "authors")


@pytest.fixture(params=[(kind, name) for kind in ("shipped", "fresh") for name in SHIPPED], ids="-".join)
def root(request, trained):
    kind, name = request.param
    return shipped_folder(name) if kind == "shipped" else trained[name]


def files(root):
    return {"config_file": str(root / "configs/inference.json"), "meta_file": str(root / METADATA)}


def assert_same_network(run, root, size=(48, 32)):
    batch = torch.rand(1, load_plan(root).network_channels, *size, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        expected = open_config(root, "inference").get_parsed_content("network")(batch)
        torch.testing.assert_close(torch.as_tensor(run(batch)), expected, atol=2e-3, rtol=1e-3)


def required(**types):
    properties = {key: {"type": kind} if isinstance(kind, str) else kind for key, kind in types.items()}
    return {"type": "object", "required": list(types), "properties": properties}


def test_load_gives_the_trained_network(root):
    assert_same_network(monai.bundle.load(root.name, bundle_dir=root.parent, source="local", device="cpu").eval(), root)


def test_download_unpacks_an_exported_zip(bundle, tmp_path):
    monai.bundle.download(
        url=export(bundle, tmp_path / "liver.zip").as_uri(), name="liver", bundle_dir=tmp_path / "got"
    )
    assert (tmp_path / "got/liver" / WEIGHTS).read_bytes() == (bundle / WEIGHTS).read_bytes()


def test_verify_metadata(root, tmp_path):
    """Against what MONAI's schema requires. Given a file, MONAI does not fetch the schema itself."""
    pytest.importorskip("jsonschema")
    tensor = required(
        type="string",
        format="string",
        dtype="string",
        num_channels="integer",
        spatial_shape="array",
        value_range="array",
    )
    schema = required(
        **dict.fromkeys((*TEXTS, "copyright"), "string"),
        required_packages_version="object",
        network_data_format=required(inputs=required(image=tensor), outputs=required(pred=tensor)),
    )
    (tmp_path / "schema.json").write_text(json.dumps(schema))
    monai.bundle.verify_metadata(meta_file=str(root / METADATA), filepath=str(tmp_path / "schema.json"))


def test_verify_net_in_out(root):
    monai.bundle.verify_net_in_out("network_def", device="cpu", **files(root))


def test_ckpt_export(root, tmp_path):
    monai.bundle.ckpt_export("network_def", str(tmp_path / "model.ts"), str(root / WEIGHTS), **files(root))
    assert_same_network(torch.jit.load(tmp_path / "model.ts").eval(), root)
    assert load_plan(tmp_path / "model.ts") == load_plan(root)  # as MONAI Deploy needs it


def test_an_older_bundle_s_torchscript_needs_its_plan(tmp_path):
    path, arguments = tmp_path / "model.ts", files(FORMAT_1)
    monai.bundle.ckpt_export("network_def", str(path), str(FORMAT_1 / WEIGHTS), **arguments)
    with pytest.raises(BundleError, match="Give ckpt_export both"):
        load_plan(path)
    arguments["config_file"] = [arguments["config_file"], str(FORMAT_1 / PLAN)]
    monai.bundle.ckpt_export("network_def", str(path), str(FORMAT_1 / WEIGHTS), **arguments)
    assert load_plan(path) == load_plan(FORMAT_1)


# MONAI's exporter takes seconds, so each network and each kind of bundle goes through it once.
@pytest.mark.parametrize("root", [("shipped", "mu_net"), ("fresh", "medu_net")], ids="-".join, indirect=True)
def test_onnx_export(root, tmp_path):
    runtime, path = pytest.importorskip("onnxruntime"), str(tmp_path / "model.onnx")
    monai.bundle.onnx_export("network_def", path, str(root / WEIGHTS), **files(root))
    session = runtime.InferenceSession(path, providers=["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    assert_same_network(lambda batch: session.run(None, {name: batch.numpy()})[0], root, load_plan(root).window)


@pytest.mark.parametrize("kind", ["train", "inference"])
def test_check_properties(root, kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = str(root / f"configs/{kind}.json")
    workflow = ConfigWorkflow(config, workflow_type=kind, logging_file=False)
    workflow.initialize()
    assert workflow.check_properties() == []
    if kind == "inference":
        with pytest.raises(RuntimeError) as error:
            workflow.run()
        assert "--dataset_dir" in str(underlying_error(error.value))


@pytest.mark.parametrize("loader", ["ours", "the caller's"])
def test_the_three_parts_work_by_themselves(root, scan, loader):
    """As MONAI Label calls them; or as MONAI Deploy does, which brings a bare volume and drops the loader."""
    parser = ConfigParser()
    parser.read_config(root / "configs/inference.json")
    parser.update({"bundle_root": str(root), "device": "cpu", "engine": "torch", "precision": "fp32"})
    network = parser.get_parsed_content("network_def")
    network.load_state_dict(torch.load(root / WEIGHTS))
    item = {"image": str(scan) if loader == "ours" else LoadImage()(scan)}
    for transform in parser.get_parsed_content("preprocessing").transforms:
        if loader == "ours" or "LoadImage" not in type(transform).__name__:
            item = transform(item)
    item["pred"] = parser.get_parsed_content("inferer")(item["image"][None], network)[0]
    assert np.array_equal(parser.get_parsed_content("postprocessing")(item)["pred"].numpy(), labels(scan, root))
