"""The job as a bundle's config runs it."""

import pytest
import torch
from filelock import FileLock

import medunet_monai
from medunet_monai.datasets.phantom import phantom
from medunet_monai.errors import OutputError
from medunet_monai.io.write import write_scan
from medunet_monai.prediction import handler
from tests.prediction.sites import counts

QUICK = {"engine": "torch", "device": "cpu", "precision": "fp32"}


@pytest.fixture
def predict(site):
    scan = phantom(0).scan
    scan.voxels = scan.voxels[..., 7:9]
    write_scan(scan, site.input / "a.nii")
    return lambda **options: medunet_monai.predict(site.input, site.output, **QUICK | options)


def test_the_options_reach_the_job_and_the_callers_random_state_stays(site, predict):
    state = torch.get_rng_state()
    assert [case.action for case in predict(dry_run=True).cases] == ["segmented"]
    assert not site.output.exists()
    assert counts(predict(series="a", columns="PatientID", rtstruct=True)) == (1, 0)
    assert site.table("PatientID", "bundle") == [("", "mu_net")]
    assert "No RTSTRUCT" in site.table()[0]["notes"]
    assert torch.equal(state, torch.get_rng_state())


def test_a_run_that_ends_in_an_error_raises_it_and_frees_the_folder(site, predict, monkeypatch):
    hand_over, moved = handler.hand_over, site.output.with_name("moved")
    monkeypatch.setattr(handler, "hand_over", lambda *arguments: site.output.rename(moved) and hand_over(*arguments))
    with pytest.raises(OutputError, match="was moved, renamed or deleted"):
        predict()
    with FileLock(moved / ".medunet.lock", timeout=0):
        assert not site.output.exists()
