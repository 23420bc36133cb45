import json
import shutil
import sys
import zipfile

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import medunet_monai
from medunet_monai import MedunetError, export
from medunet_monai.bundle import layout
from medunet_monai.bundle.calibration import CALIBRATION, Calibration, Ranges
from medunet_monai.cli import main
from medunet_monai.configs.opening import open_config
from medunet_monai.sharing.shareable import shareable_files
from medunet_monai.store import cache
from medunet_monai.store.locate import locate
from tests.sharing.samples import CASES, FORMAT_1, edit, labels


def test_a_zip_has_monais_layout_and_predicts_the_same(bundle, scan, tmp_path):
    main(["export", str(bundle), str(tmp_path / "liver.zip")])
    with zipfile.ZipFile(tmp_path / "liver.zip") as archive:
        assert set(archive.namelist()) == {f"liver/{name}" for name in cache.FILES - {cache.EXAMPLE, cache.CALIBRATION}}
    assert np.array_equal(labels(scan, tmp_path / "liver.zip"), labels(scan, bundle))


def test_a_zip_made_by_hand_opens_without_its_other_files(bundle, tmp_path):
    root = locate(shutil.make_archive(tmp_path / "by_hand", "zip", bundle))
    assert (root / layout.WEIGHTS).exists()
    assert not (root / "training").exists()


@pytest.mark.parametrize("name", ["../out.txt", "liver/../../out.txt", "..\\out.txt", "{folder}/out.txt", "C:out.txt"])
def test_a_zip_cannot_write_outside_its_folder(bundle, tmp_path, name):
    path = export(bundle, tmp_path / "liver.zip")
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(name.format(folder=tmp_path), "text")
    with pytest.raises(MedunetError, match="leads out of its folder"):
        locate(path)
    assert not list(tmp_path.rglob("*out.txt"))


def test_a_damaged_or_oversized_zip_leaves_nothing(bundle, tmp_path, cache, monkeypatch):
    path = export(bundle, tmp_path / "liver.zip")
    whole = path.read_bytes()
    for content in (b"", whole[:-100], whole[:20000] + bytes(100) + whole[20100:]):
        path.write_bytes(content)
        with pytest.raises(MedunetError, match="not a readable zip"):
            locate(path)
    path.write_bytes(whole)
    monkeypatch.setattr("medunet_monai.store.cache.MAX_WEIGHTS_BYTES", 100)
    with pytest.raises(MedunetError, match="larger than the limit"):
        locate(path)
    assert not list(cache.rglob("*.json"))


@pytest.mark.parametrize(
    ("name", "item", "value"),
    [
        ("train", "loss::_desc_", "tuned on /data/ward 7"),
        ("train", "note", "scans/ward7"),
        ("train", "note", "C:\\Users\\ada"),
        ("train", "note", "$open('/data/weights').read()"),
        ("train", "note", {CASES[0]: 1}),
        ("inference", "note", "ada.nii.gz"),
        ("metadata", "authors", "see ~/ada"),
        ("metadata", "scores", {CASES[0]: 0.9}),
        ("plan", "class_names", ["background", "/data/liver"]),
    ],
)
def test_a_private_value_stops_the_sharing(bundle, tmp_path, name, item, value):
    edit(bundle, name, {item: value})
    with pytest.raises(MedunetError, match=rf"{name}\.json: .*{item}"):
        export(bundle, tmp_path / "liver.zip")
    assert not (tmp_path / "liver.zip").exists()


def test_a_training_cases_name_does_not_leave(bundle):
    (bundle / "training/cases.csv").write_text("case,patient,set,part\nZeta,P-0042x,ward,training\n")
    edit(bundle, "metadata", {"data::credit": "From the ward. Thanks to Zeta."})
    assert not any(b"Zeta" in content for name, content in shareable_files(bundle).items() if name != layout.WEIGHTS)
    edit(bundle, "train", {"note": "tuned on P-0042x"})
    with pytest.raises(MedunetError, match="note holds a local path or a case's name"):
        shareable_files(bundle)


@pytest.mark.parametrize(
    ("validated", "trained_on", "harmless"),
    [
        ("case_007", "case_12", "case"),
        ("Doe_John_1961", "ROE_Jane_1970", "John Doe, 1961"),
        ("ISIC_0000123", "ISIC_0004567", "ISIC_2017"),
    ],
)
def test_a_run_that_lists_no_training_cases_is_searched_for_names_like_the_others(
    tmp_path, caplog, validated, trained_on, harmless
):
    root = shutil.copytree(FORMAT_1, tmp_path / "old")
    (root / "training").mkdir()
    (root / "training/scores.csv").write_text(f"case,patient\n{validated},{validated}\n")
    edit(root, "metadata", {"data::credit": f"About {harmless} and more. Thanks to {trained_on}."})
    metadata = shareable_files(root)[layout.METADATA].decode()
    assert harmless in metadata
    assert trained_on not in metadata
    assert "does not list its training cases" in caplog.text


def test_a_format_1_bundle_is_exported_whole(tmp_path):
    root = locate(export(FORMAT_1, tmp_path / "old.zip"))
    for path in (FORMAT_1 / "configs").glob("*.json"):
        assert layout.read_json(root / "configs" / path.name) == layout.read_json(path)
    original, exported = (torch.load(folder / layout.WEIGHTS) for folder in (FORMAT_1, root))
    torch.testing.assert_close(exported, original, rtol=0, atol=0)


def test_a_calibration_travels(bundle, tmp_path):
    ranges = Ranges(low=(0.0,), high=(1.5,))
    Calibration(weights_sha256="0" * 64, windows=ranges, convolutions={"first": ranges}).write(bundle)
    exported = locate(export(bundle, tmp_path / "liver.zip"))
    assert layout.read_json(exported / CALIBRATION) == layout.read_json(bundle / CALIBRATION)


def test_ordinary_text_is_not_taken_for_a_path(bundle):
    edit(bundle, "plan", {"class_names": ["background", "liver/spleen"], "modality": "T1/T2"})
    edit(bundle, "metadata", {"data::credit": "Doe and/or Roe, 1/2/2020, doi:10.1016/j.media.2020.101950; CT / MR."})
    assert b"Doe and/or Roe, 1/2/2020, doi:10.1016/j.media.2020.101950; CT / MR." in shareable_files(bundle)["LICENSE"]


@pytest.mark.parametrize("name", layout.SHIPPED)
def test_a_shipped_bundle_is_shared_as_it_is(name):
    root = layout.shipped_folder(name)
    files = shareable_files(root)
    assert set(files) == {name for name in cache.FILES if (root / name).exists()}
    assert files[layout.CARD] == (root / layout.CARD).read_bytes()


def onnx_agreement(bundle, path, planes):
    """For each stack of planes, the share of pixels that ONNX Runtime labels as torch does."""
    pytest.importorskip("onnx")
    export(bundle, path)
    session = sys.modules["onnxruntime"].InferenceSession(path, providers=["CPUExecutionProvider"])
    parser = open_config(bundle, "inference")
    plan, network = parser.get_parsed_content("plan"), parser.get_parsed_content("network")
    assert json.loads(session.get_modelmeta().custom_metadata_map["plan"]) == json.loads(json.dumps(plan.to_dict()))
    assert b"medunet_monai/" not in path.read_bytes()
    for batch in planes(parser):
        batch = batch.expand(-1, plan.network_channels, -1, -1).contiguous()
        with torch.no_grad():
            expected = network(batch).argmax(1).numpy()
        yield (session.run(None, {"image": batch.numpy()})[0].argmax(1) == expected).mean()


@pytest.mark.parametrize("name", layout.SHIPPED)
def test_onnx_takes_any_batch_and_size(trained, tmp_path, name):
    generator = torch.Generator().manual_seed(0)
    batches = [torch.rand(*shape, generator=generator) for shape in ((1, 1, 48, 80), (3, 1, 37, 101))]
    assert min(onnx_agreement(trained[name], tmp_path / "net.onnx", lambda _: batches)) > 0.999


@pytest.mark.parametrize("name", layout.SHIPPED)
def test_onnx_reproduces_the_labels_of_a_real_slice_at_two_sizes(real_data, tmp_path, name):
    image = medunet_monai.load_image(real_data("chaos") / "Train_Sets/MR/1/T2SPIR/DICOM_anon")

    def planes(parser):
        scaled = parser.get_parsed_content("preprocessing")({"image": image})["image"].as_tensor()
        plane = scaled[None, :, :, :, scaled.shape[3] // 2].float()
        return plane, F.interpolate(plane, size=(201, 173), mode="bilinear")

    assert min(onnx_agreement(name, tmp_path / "net.onnx", planes)) > 0.9999


def test_an_unknown_ending_and_a_missing_extra_are_named(hub, bundle, tmp_path, monkeypatch):
    with pytest.raises(MedunetError, match=r"must end in \.zip or \.onnx"):
        export(bundle, tmp_path / "liver.tar")
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(MedunetError, match=r"pip install .*\[onnx\]"):
        export(bundle, tmp_path / "liver.onnx")
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(MedunetError, match=r"pip install .*\[hub\]"):
        medunet_monai.pull("hf://ada/liver")
