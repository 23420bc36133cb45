import errno
import hashlib
import json
import os
import pickle
import sys

import nibabel
import numpy as np
import pydicom
import pytest

from medunet_monai.errors import InputError, MissingExtraError, OutputError
from medunet_monai.io.read import read_scan
from medunet_monai.plan import Plan
from medunet_monai.prediction.records import Stem

BATCH_FILES = ["batch.json", "report.html", "volumes.csv"]


def counts(result):
    return result.done, result.already_done


def test_a_case_gets_labels_a_preview_and_a_record(site):
    path = site.add("a/b/scan.nii.gz")
    result = site.run()
    assert site.files() == ["a/b/scan_preview.png", "a/b/scan_record.json", "a/b/scan_seg.nii.gz", *BATCH_FILES]
    assert (counts(result), result.failures, result.flagged) == ((1, 0), [], 0)
    assert result.report == site.output / "report.html"
    assert np.array_equal(nibabel.load(site.output / "a/b/scan_seg.nii.gz").dataobj, site.voxels(4) > 100)
    record = json.loads((site.output / "a/b/scan_record.json").read_text())
    assert (record["unit"], record["sizes"]) == ("mL", [{"organ": 0.32}])
    assert record["input_sha256"] == hashlib.sha256(path.read_bytes()).hexdigest()
    assert record["provenance"]["weights_sha256"] == "a"


@pytest.mark.parametrize(
    "change",
    [
        {"weights": "b"},
        {"settings": {"t": [2]}},
        {"plan": Plan(class_names=("air", "organ"), flips=(1,))},
        {"probabilities": True},
    ],
)
def test_a_case_is_redone_only_when_what_makes_it_changes(site, change):
    os.utime(site.add("scan.nii"), (1, 1))
    site.run()
    site.add("scan.nii")
    assert counts(site.run()) == (0, 1)
    assert counts(site.run(**change)) == (1, 0)
    assert counts(site.run(**change)) == (0, 1)
    assert site.files("*_seg*") == ["scan_seg.nii.gz"]


def test_new_content_of_the_same_size_and_date_is_redone(site):
    os.utime(site.add("scan.nii"), (1, 1))
    site.run()
    os.utime(site.add("scan.nii", size=5), (1, 1))
    assert counts(site.run()) == (1, 0)


def test_a_lost_output_is_made_again(site):
    site.add("scan.nii")
    site.run()
    (site.output / "scan_preview.png").unlink()
    assert counts(site.run()) == (1, 0)


def test_an_input_rewritten_during_its_case_is_redone(site):
    os.utime(site.add("scan.nii"), (1, 1))
    batch = site.batch()
    scan = read_scan(batch.pending[0])
    site.add("scan.nii", size=5)
    batch.save(batch.pending[0], scan, (scan.voxels > 100).astype(np.uint8))
    assert len(site.batch().pending) == 1


def test_optional_outputs_of_other_weights_do_not_stay(site):
    site.add("scan.nii")
    site.run(probabilities=True, colour_table=True)
    assert nibabel.load(site.output / "scan_prob.nii.gz").shape == (12, 10, 6, 2)
    assert counts(site.run()) == (0, 1)
    site.run(weights="b", plan=Plan(class_names=("air", "lesion")))
    assert not site.files("*prob*")
    assert "lesion" in (site.output / "labels_slicer.ctbl").read_text()


def test_a_corrected_label_map_is_never_lost(site):
    site.add("scan.nii")
    site.run()
    (site.output / "scan_seg.nii.gz").write_bytes(b"corrected")
    assert counts(site.run()) == (0, 1)
    site.run(weights="b")
    assert (site.output / "scan_seg_edited1.nii.gz").read_bytes() == b"corrected"
    assert nibabel.load(site.output / "scan_seg.nii.gz").shape == (12, 10, 6)


@pytest.mark.parametrize("failing_write", range(5))
def test_a_full_disk_leaves_nothing_of_the_case(site, monkeypatch, failing_write):
    site.add("scan.nii")
    batch, writes = site.batch(probabilities=True), iter(range(99))

    def fsync(_):
        if next(writes) >= failing_write:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(OutputError, match="No space left"):
        site.save(batch, batch.pending[0])
    assert site.files() == []


def test_a_killed_case_is_redone_under_its_own_name(site, monkeypatch):
    site.output = site.input
    site.add("scan.nii")
    with monkeypatch.context() as patch:
        patch.setattr(Stem, "complete", lambda *_: None)
        batch = site.batch()
        site.save(batch, batch.pending[0])
    (site.output / ".partial-scan_preview.png").write_bytes(b"half")
    assert counts(site.run()) == (1, 0)
    assert site.files("*scan*") == ["scan.nii", "scan_preview.png", "scan_record.json", "scan_seg.nii.gz"]


def test_a_refusal_removes_the_result_of_the_earlier_input(site):
    path = site.add("scan.nii")
    site.run()
    path.write_bytes(b"broken")
    batch = site.batch()
    batch.fail(batch.pending[0], "is\nbroken")
    result = batch.finish()
    assert (counts(result), result.failures) == ((0, 0), [f"{path}: is broken"])
    assert site.files() == BATCH_FILES


@pytest.mark.parametrize("alone", [False, True])
def test_a_series_that_lost_a_slice_loses_its_result(site, alone):
    damaged = site.add_series("series")[3]
    if not alone:
        site.add("scan.nii")
    site.run()
    damaged.write_bytes(damaged.read_bytes()[:-100])
    try:
        batch = site.batch()
        for source in batch.pending:
            with pytest.raises(InputError) as refusal:
                read_scan(source)
            batch.fail(source, str(refusal.value))
        message = " ".join(batch.finish().failures)
    except InputError as error:
        message = str(error)
    assert damaged.name in message
    assert site.files("*_seg*") == ([] if alone else ["scan_seg.nii.gz"])


def test_a_case_that_the_run_did_not_reach_is_not_reported_from_an_earlier_input(site):
    site.add("scan.nii")
    site.run()
    site.add("scan.nii", size=5)
    assert counts(site.batch().finish()) == (0, 0)
    assert "scan,scan.nii,failed" in (site.output / "volumes.csv").read_text()


def test_ranks_share_the_cases_and_rank_0_reports_on_all(site):
    site.add("b.nii")
    site.run()
    for name in "acde":
        site.add(f"{name}.nii")
    first, second = (site.batch(rank=rank, world_size=2) for rank in range(2))
    assert [[str(source.name) for source in batch.pending] for batch in (first, second)] == [["a", "c", "e"], ["d"]]
    for source in first.pending:
        site.save(first, source)
    second.fail(second.pending[0], "no")
    result = first.finish(other_failures=pickle.loads(pickle.dumps(second.failures)))
    assert (counts(result), len(result.failures)) == ((3, 1), 1)


def test_hopeless_runs_fail_at_once(site, monkeypatch):
    (site.input / "notes.txt").write_text("text")
    with pytest.raises(InputError, match=r"holds no scans\. notes.txt is not an image"):
        site.batch()
    assert not site.output.exists()
    path = site.add("scan.nii")
    with pytest.raises(OutputError, match="cannot be the output folder"):
        site.batch(output_dir=path / "out")
    monkeypatch.setitem(sys.modules, "highdicom", None)
    with pytest.raises(MissingExtraError, match="dicom-seg"):
        site.batch(dicom_seg=True)


def test_dicom_seg_is_written_for_series_only_and_is_no_input(site):
    site.output = site.input
    site.add_series("series")
    site.add("scan.nii")
    site.run(dicom_seg=True)
    assert pydicom.dcmread(site.output / "series_seg.dcm").Modality == "SEG"
    assert "No DICOM SEG" in (site.output / "scan_record.json").read_text()
    again = site.run(dicom_seg=True)
    assert (counts(again), again.skipped) == ((0, 2), [])


def test_patient_details_stay_in_the_headers(site):
    site.add_series("series")
    site.run()
    assert not any(b"secret" in (site.output / name).read_bytes().lower() for name in site.files())
