import json
import logging
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

import medunet_monai
from medunet_monai import MedunetError, pull, push
from medunet_monai.bundle.layout import WEIGHTS, read_metadata
from medunet_monai.cli import main
from medunet_monai.store import cache
from tests.sharing.hub_server import sha256
from tests.sharing.samples import CASES, FORMAT_1, edit, labels

REPO = "hf://ada/liver"


def contents(root):
    return {name: (root / name).read_bytes() for name in cache.FILES if (root / name).exists()}


def test_a_pushed_bundle_predicts_as_the_original(hub, trained, clinic, tmp_path, caplog):
    original, scan = trained["mu_net"], clinic / "images" / f"{CASES[0]}.nii.gz"
    with caplog.at_level(logging.INFO, "medunet_monai"):
        main(["push", str(original), REPO])
    uploaded = set(hub.repos["ada/liver"].files()) - {".gitattributes"}
    assert uploaded == cache.FILES - {cache.EXAMPLE, cache.CALIBRATION} | {"README.md"}
    assert all(f"  {name}\n" in caplog.text for name in uploaded)
    assert hub.repos["ada/liver"].private
    assert sum(request.startswith("PUT /lfs/") for request in hub.requests) > 1

    shown = subprocess.check_output([sys.executable, "-m", "medunet_monai", "pull", REPO, tmp_path / "copy"], text=True)
    assert shown.endswith(f"{tmp_path / 'copy'}\n")
    assert (tmp_path / "copy" / WEIGHTS).read_bytes() == (original / WEIGHTS).read_bytes()
    for name, bundle in (("here", original), ("there", REPO)):
        main(["predict", str(scan), str(tmp_path / name), "--bundle", str(bundle), "--engine", "torch"])
    here, there = (medunet_monai.load_image(tmp_path / name / f"{CASES[0]}_seg.nii.gz") for name in ("here", "there"))
    assert len(np.unique(here)) == 2
    assert torch.equal(here, there)


def test_no_uploaded_byte_names_a_case_or_a_path(hub, bundle, clinic):
    for name in ("train", "inference", "evaluate"):
        edit(bundle, name, {"dataset_dir": str(clinic), "output_dir": str(bundle)})
    edit(bundle, "metadata", {"example": {"file": "example.png", "caption": CASES[1]}})
    for name in ("docs/example.png", "docs/README.md", "configs/notes.json", "models/notes.txt", "LICENSE"):
        (bundle / name).write_text(f"{clinic} {CASES[2]}")
    torch.save(torch.load(bundle / WEIGHTS), bundle / f"{CASES[3]}.pt")
    (bundle / f"{CASES[3]}.pt").replace(bundle / WEIGHTS)
    push(bundle, REPO)
    sent = b"\n".join(hub.received).decode("latin-1")
    assert "Doe et al., https://doi.org/10.1000/liver.pdf" in sent
    for secret in (*CASES, "st_elsewhere", "ward_seven", "raw data", str(bundle.parent), "example.png"):
        assert secret not in sent


def test_a_second_version_becomes_the_latest_for_monai_too(hub, trained, tmp_path):
    assert push(trained["mu_net"], REPO) == f"{REPO}@1.0.0"
    assert read_metadata(pull(REPO))["name"] == "MU-Net"
    assert push(trained["medu_net"], REPO) == f"{REPO}@1.1.0"
    latest = pull(REPO)
    assert [read_metadata(latest)[key] for key in ("name", "version")] == ["MEDU-Net+", "1.1.0"]
    assert read_metadata(pull(f"{REPO}@1.0.0"))["name"] == "MU-Net"
    with pytest.raises(MedunetError, match="never changes"):
        push(trained["medu_net"], f"{REPO}@1.0.0")
    with pytest.raises(MedunetError, match="no such version"):
        pull(f"{REPO}@9")

    download = ["download", "liver", "--source", "huggingface_hub", "--repo", "ada/liver", "--bundle_dir", tmp_path]
    subprocess.run([sys.executable, "-m", "monai.bundle", *download], check=True)
    assert contents(tmp_path / "liver") == contents(latest)


def test_the_cache_serves_offline_and_is_checked(hub, bundle, scan, caplog, monkeypatch):
    pinned = push(bundle, REPO)
    root, expected = pull(REPO), labels(scan, pinned)
    hub.requests.clear()
    assert pull(pinned) == root
    with monkeypatch.context() as patch:
        patch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        assert pull(REPO) == root
    assert not hub.requests
    for fault in ("cut", 429, 503):
        hub.faults = {"": fault}
        assert np.array_equal(labels(scan, REPO), expected)
    assert "Using the copy" in caplog.text

    good = (root / WEIGHTS).read_bytes()
    (root / WEIGHTS).write_bytes(good[:-1] + b"?")
    with pytest.raises(MedunetError, match="HTTP 503"):
        pull(pinned)
    hub.faults = {}
    assert (pull(pinned) / WEIGHTS).read_bytes() == good


def test_a_broken_transfer_of_a_new_version_keeps_the_last_one(hub, trained):
    push(trained["mu_net"], REPO)
    first = pull(REPO)
    push(trained["medu_net"], REPO)
    for faults in ({"GET.*model.pt": "cut"}, {"": 503}):
        hub.faults = faults
        assert pull(REPO) == first


def test_a_version_that_the_first_release_cached_opens_offline(hub, cache):
    home = cache / "bundles/hub/ada/liver"
    root = shutil.copytree(FORMAT_1, home / ("a" * 40) / "liver")
    files = {path.relative_to(root).as_posix(): path for path in root.rglob("*") if path.is_file()}
    (root / "sha256.json").write_text(json.dumps({name: sha256(path.read_bytes()) for name, path in files.items()}))
    (home / "versions").mkdir()
    (home / "versions/1.0.0").write_text("a" * 40)
    assert pull(f"{REPO}@1.0.0") == root.resolve()
    assert not hub.requests


def test_only_a_bundles_own_files_are_fetched_and_only_within_the_limits(hub, bundle, monkeypatch):
    push(bundle, REPO)
    hub.repos["ada/liver"].files()["scripts/run.py"] = b"print()"
    with monkeypatch.context() as patch, pytest.raises(MedunetError, match="larger than the limit"):
        patch.setattr(cache, "MAX_WEIGHTS_BYTES", 100)
        pull(REPO)
    assert not any("/resolve/" in request for request in hub.requests)
    root = pull(REPO)
    assert {path.relative_to(root).as_posix() for path in root.rglob("*.*")} <= {*cache.FILES, "sha256.json"}
    assert not any(path.is_symlink() for path in root.rglob("*"))


@pytest.mark.parametrize(("command", "stalled"), [("pull", "tree"), ("push", "create"), ("push", "refs")])
def test_a_silent_hub_is_not_waited_for(hub, bundle, monkeypatch, command, stalled):
    push(bundle, REPO)
    hub.faults = {stalled: "stall"}
    monkeypatch.setattr("medunet_monai.store.hub.ANSWER_SECONDS", 1)
    with pytest.raises(MedunetError, match="did not answer within 1 s"):
        pull(REPO) if command == "pull" else push(bundle, REPO)


def test_xet_carries_a_bundle_up_and_down(hub, bundle, tmp_path, monkeypatch):
    pytest.importorskip("hf_xet")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_XET", False)
    monkeypatch.delenv("HF_HUB_DISABLE_XET")
    hub.xet_folder = tmp_path / "xet"
    assert (pull(push(bundle, REPO)) / WEIGHTS).read_bytes() == (bundle / WEIGHTS).read_bytes()
    assert not any("/lfs/" in request for request in hub.requests)


def test_the_client_is_left_as_it_was_and_draws_nothing(hub, bundle, monkeypatch, capfd):
    from huggingface_hub import constants, utils

    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
    monkeypatch.setattr(constants, "AGENT_HARNESSES_PATH", str(bundle / "harnesses.json"), raising=False)
    before = dict(vars(constants)), utils.are_progress_bars_disabled()
    pull(push(bundle, REPO))
    assert (vars(constants), utils.are_progress_bars_disabled()) == before
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("faults", "message"),
    [
        ({"": 429}, "rate limit.* in 42 s"),
        ({"": 403}, "hf auth login"),
        ({"GET.*model.pt": 500}, "HTTP 500"),
        ({"GET.*model.pt": "cut"}, "transfer broke"),
        ({"GET.*model.pt": "flip"}, "model.pt does not match its hash"),
        ({"GET.*plan.json": "flip"}, "plan.json does not match its hash"),
    ],
)
def test_a_failed_pull_says_why_and_leaves_nothing(hub, bundle, cache, tmp_path, faults, message):
    push(bundle, REPO)
    hub.faults = faults
    with pytest.raises(MedunetError, match=message) as error:
        pull(REPO, tmp_path / "copy")
    assert "\n" not in str(error.value)
    assert not (tmp_path / "copy").exists()
    assert not [file for file in cache.rglob("*") if file.is_file() and file.suffix != ".lock"]
    hub.faults = {}
    assert (pull(REPO) / WEIGHTS).exists()


@pytest.mark.parametrize(
    ("faults", "message"),
    [
        ({"create": 401}, "hf auth login"),
        ({"PUT": 429}, "rate limit"),
        ({"commit": 500}, "HTTP 500"),
        ({"tag": 502}, "502"),
    ],
)
def test_a_failed_push_says_why_and_can_be_repeated(hub, bundle, faults, message):
    hub.faults = faults
    with pytest.raises(MedunetError, match=message):
        push(bundle, REPO)
    assert all(len(repo.files()) in (1, len(cache.FILES)) and not repo.tags for repo in hub.repos.values())
    hub.faults = {}
    assert push(bundle, REPO) == f"{REPO}@1.0.0"


def test_nothing_is_public_or_sent_unasked(hub, bundle, monkeypatch):
    push(bundle, REPO, dry_run=True)
    assert not hub.requests
    push(bundle, REPO, public=True)
    with pytest.raises(MedunetError, match="is public"):
        push(bundle, REPO)
    push(bundle, "ada/secret")
    monkeypatch.setenv("HF_TOKEN", "hf_stranger")
    assert pull(REPO).is_dir()
    with pytest.raises(MedunetError, match="refused"):
        pull("ada/secret")


def test_a_pulled_bundle_is_data_of_a_known_format(hub, bundle, scan):
    edit(bundle, "inference", {"tta": "$1 > 2"})
    push(bundle, REPO)
    with pytest.raises(MedunetError, match="--trust"):
        labels(scan, REPO)
    repo = hub.repos["ada/liver"]
    repo.commits["1" * 40] = repo.files() | {"configs/metadata.json": json.dumps({"format_version": 99}).encode()}
    with pytest.raises(MedunetError, match="Upgrade"):
        pull(REPO)


@pytest.mark.parametrize("name", ["hf://liver", "hf://a/b/c", "hf://../b", "hf://a/b@../c", "hf://a/b@"])
def test_a_malformed_address_is_named(hub, name):
    with pytest.raises(MedunetError, match="is not hf://owner/name"):
        pull(name)
    assert not hub.requests
