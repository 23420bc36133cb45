"""Results that already exist."""

import hashlib
import json
import os
import pickle
import shutil
import threading

import numpy as np
import pytest

from medunet_monai.errors import InputError, OutputError
from medunet_monai.plan import Plan
from medunet_monai.prediction import records
from medunet_monai.prediction.folder import OutputFolder
from medunet_monai.prediction.job import PredictionJob
from medunet_monai.prediction.method import Method
from medunet_monai.prediction.options import JobOptions
from medunet_monai.prediction.predictor import hand_over
from tests.prediction.sites import FOLDER_FILES, PLAN, Threshold, counts, labels_in, voxels

RESULT = ["scan_preview.png", "scan_record.json", "scan_seg.nii.gz", "scan_seg.seg.nrrd"]


def test_a_case_gets_labels_a_preview_and_a_record(site):
    path = site.add("a/b/scan.nii.gz")
    result = site.run()
    assert site.files() == [*(f"a/b/{name}" for name in RESULT), *FOLDER_FILES]
    assert (counts(result), result.failures, result.flagged) == ((1, 0), [], 0)
    assert result.report == site.output / "report.html"
    assert np.array_equal(labels_in(result.cases[0].result.files["labels"]), voxels() > 100)
    record = site.record("a/b/scan")
    assert (record["unit"], record["sizes"], record["class_names"]) == ("mL", [{"organ": 0.32}], ["air", "organ"])
    assert record["input_sha256"] == hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.mark.parametrize(
    "change",
    [
        {"settings": {"t": [2]}},
        {"version": "2"},
        {"plan": Plan(class_names=("air", "organ"), flips=(1,))},
        {"probabilities": True},
    ],
)
def test_a_case_is_redone_when_what_makes_it_changes_and_other_labels_are_kept(site, change):
    site.add("scan.nii")
    site.run()
    before = site.contents("*.nii.gz")["scan_seg.nii.gz"]
    site.add("scan.nii")
    assert counts(site.run()) == (0, 1)
    assert counts(site.run(**change)) == (1, 0)
    assert counts(site.run(**change)) == (0, 1)
    maps = site.contents("*_seg*.nii.gz")
    assert before in maps.values()
    assert len(maps) == len(set(maps.values()))
    assert site.table("case") == [("scan",)]


def test_going_back_and_forth_keeps_each_label_map_once(site):
    site.add("scan.nii")
    for version in "12121":
        site.run(version=version)
    assert len(site.files("*_earlier*")) == 2


@pytest.mark.parametrize("fault", ["garbage", "link", "bundle", "slice"])
def test_an_earlier_result_outlasts_a_refusal(site, fault):
    path = site.add_series("scan")[3] if fault == "slice" else site.add("scan.nii")
    site.run()
    before, content = site.contents("scan_*"), path.read_bytes()
    if fault == "link":
        path.unlink()
        path.symlink_to("nowhere")
    elif fault != "bundle":
        path.write_bytes(content[:-100])
    result = site.run(weights="b", refuses=True) if fault == "bundle" else site.run()
    assert (counts(result), site.contents("scan_*")) == ((0, 0), before)
    assert sorted(site.table("status", "reason")) == [("failed", result.failures[0]), ("ok", "")]
    path.unlink()
    path.write_bytes(content)
    assert counts(site.run()) == (0, 1)
    assert site.table("status") == [("ok",)]


@pytest.mark.parametrize("dicom", [False, True])
def test_another_scan_in_a_reused_inbox_gets_a_result_of_its_own(site, dicom):
    def arrive(size):  # the series' UIDs are the same, as some anonymisers make them
        return site.add_series("scan", size=size) if dicom else os.utime(site.add("scan.nii", size), (1, 1))

    arrive(3)
    site.run()
    before = site.contents("scan_*")
    arrive(5)
    (case,) = site.run().cases
    assert "another scan stays as scan" in case.message
    assert before.items() < site.contents("scan_*").items()
    assert site.table("case", "organ") == [("scan", "0.24"), ("scan_2", "0.4")]
    arrive(3)
    assert site.run().cases[0].result.stem.name == "scan"


def test_another_bundle_gets_results_beside_the_first(site):
    site.add("scan.nii")
    site.run(colour_table=True)
    before = site.contents("scan_*")
    (case,) = site.run(weights="b", plan=Plan(class_names=("air", "lesion"))).cases
    assert "other weights (net_a) stays as scan" in case.message
    assert before.items() < site.contents("scan_*").items()
    assert site.table("case", "bundle", "organ", "lesion") == [
        ("scan", "net_a", "0.32", ""),
        ("scan_net_b", "net_b", "", "0.24"),
    ]
    assert "lesion" in (site.output / "labels_slicer.ctbl").read_text()
    assert counts(site.run()) == (0, 1)


def test_one_file_a_run_gives_one_table(site):
    for size, name in enumerate(("p1/t2.nii", "p2/t2.nii", "p3/t1.nii"), 1):
        result = site.run(site.add(name, size))
    (site.input / "p4.nii").write_bytes(b"no image")
    site.run(site.input / "p4.nii")
    site.run(site.input / "p1")
    assert site.table("case", "organ") == [("p4", ""), ("t1", "0.24"), ("t2", "0.08"), ("t2_2", "0.16")]
    assert result.report.read_text().count("<img") == 3


def test_a_moved_scan_keeps_its_result_and_a_copy_gets_its_own(site):
    path = site.add("scan.nii")
    site.run()
    path.rename(site.input / "renamed.nii")
    result = site.run()
    assert (counts(result), "seen before as scan" in result.cases[0].message) == ((0, 1), True)
    site.input = site.input.rename(site.input.with_name("elsewhere"))
    site.add("copy.nii")
    assert counts(site.run()) == (1, 1)
    assert site.table("case", "input") == [("copy", "copy.nii"), ("scan", "renamed.nii")]


def test_a_series_exported_again_is_the_same_scan(site):
    site.add_series("monday")
    site.run(site.input / "monday")
    site.add_series("friday", InstitutionName="another header")
    assert counts(site.run(site.input / "friday")) == (0, 1)


def test_a_fuller_series_replaces_its_part_and_a_part_never_the_whole(site):
    site.add_series("scan", part=slice(3))
    site.run()
    site.add_series("scan")
    (case,) = site.run().cases
    assert (case.action, site.table("case", "organ")) == ("replaced", [("scan", "0.32")])
    assert labels_in(site.output / "scan_seg_earlier1.nii.gz").shape[2] == 3
    site.add_series("part/scan", part=slice(4))
    site.run(site.input / "part")
    assert labels_in(site.output / "scan_seg.nii.gz").shape[2] == 6


@pytest.mark.parametrize("name", RESULT)
@pytest.mark.parametrize("damage", ["deleted", "emptied"])
@pytest.mark.parametrize("in_place", [False, True])
def test_a_lost_file_is_made_again_under_its_name(site, name, damage, in_place):
    site.output = site.input if in_place else site.output
    site.add("scan.nii")
    site.run()
    (site.output / name).unlink() if damage == "deleted" else (site.output / name).write_bytes(b"")
    assert counts(site.run()) == (1, 0)
    assert site.files("scan_*") == RESULT
    assert all(site.contents("scan_*").values())


def test_any_changed_key_in_a_record_has_the_case_redone(site):
    site.add("scan.nii")
    site.run()
    record = site.record("scan")
    damaged = [{(key + "x" if key == changed else key): value for key, value in record.items()} for changed in record]
    damaged += [record | {"sizes": []}, record | {"findings": [{"kind": "?"}]}, record | {"provenance": {}}, [], 7]
    damaged += [
        record | {"sizes": [{"other": 1}]},
        record | {"outputs": record["outputs"] | {"preview": "../in/scan.nii"}},
    ]
    for values in damaged:
        (site.output / "scan_record.json").write_text(json.dumps(values))
        assert counts(site.run()) == (1, 0), values
        assert site.files("scan_*") == RESULT


def test_a_damaged_folder_record_leaves_no_second_table(site):
    site.add("scan.nii")
    site.run()
    (site.output / "batch.json").write_text("{")
    site.run()
    assert site.files() == sorted([*RESULT, *FOLDER_FILES])


def test_in_place_no_label_map_is_taken_for_a_scan(site):
    site.output = site.input
    site.add("scan.nii")
    for version in "123":
        assert len(site.run(version=version).cases) == 1
    shutil.copy(site.output / "scan_seg.nii.gz", site.output / "scan_seg (1).nii.gz")
    assert len(site.run(output_dir=site.input / "more").cases) == 1
    assert len(site.run().cases) == 1


def test_an_input_rewritten_during_its_case_is_redone(site):
    os.utime(site.add("scan.nii"), (1, 1))
    site.run(meanwhile=lambda: site.add("scan.nii", size=5))
    assert counts(site.run()) == (1, 0)
    assert site.table("case", "organ") == [("scan", "0.4")]


def test_two_runs_on_one_folder_take_turns(site, caplog):
    first, second = site.add("first.nii"), site.add("second.nii", size=5)
    other = threading.Thread(target=site.run, args=(second,))

    def start_the_other():
        other.start()
        other.join(0.3)
        assert other.is_alive()

    site.run(first, meanwhile=start_the_other)
    other.join()
    assert site.table("case") == [("first",), ("second",)]
    assert "Waiting for another run" in caplog.text


def test_a_warm_predictor_parses_only_new_records(site, monkeypatch):
    predictor, parsed, read = site.predictor(), [], records.read_own_json
    for number in range(6):
        predictor.add(site.add(f"{number}.nii", seed=number))
    monkeypatch.setattr(records, "read_own_json", lambda path: parsed.append(path.name) or read(path))
    predictor.add(site.add("new.nii", size=5))
    assert {name for name in parsed if name.endswith("_record.json")} == {"5_record.json", "new_record.json"}
    assert not site.files("volumes.csv")
    assert predictor.write_report().is_file()
    assert len(site.table()) == 7


def test_hopeless_runs_fail_at_once(site):
    (site.input / "notes.txt").write_text("text")
    with pytest.raises(InputError, match=r"holds no scans\. notes.txt is not an image"):
        site.run()
    assert not site.output.exists()
    with pytest.raises(OutputError, match="cannot be the output folder"):
        site.run(output_dir=site.add("scan.nii") / "out")


def test_an_output_folder_inside_this_one_keeps_its_results(site):
    site.add("scan.nii")
    site.run(output_dir=site.output / "tta", settings={"tta": True})
    before = site.contents()
    assert counts(site.run()) == (1, 0)
    assert before.items() < site.contents().items()


def test_results_behind_a_linked_folder_are_found_again(site, tmp_path):
    site.add("p1/scan.nii")
    site.output.mkdir()
    (tmp_path / "larger disk").mkdir()
    (site.output / "p1").symlink_to(tmp_path / "larger disk")
    (site.output / "loop").symlink_to("loop")
    assert (counts(site.run()), counts(site.run()), site.table("case")) == ((1, 0), (0, 1), [("p1/scan",)])


def test_another_rank_saves_its_share_through_a_copy_of_the_job(site):
    site.add("a.nii"), site.add("b.nii", size=5)
    segmenter = Threshold()
    method = Method.of_bundle(segmenter.provenance, PLAN)
    with PredictionJob(site.input, OutputFolder(site.output), method, JobOptions(), plan=PLAN) as job:
        copy = pickle.loads(pickle.dumps(job))
        for rank, source in zip((job, copy), job.pending, strict=True):
            hand_over(rank, segmenter.segment(segmenter.prepare({"image": source, "source": source})), PLAN)
        job.outcomes |= pickle.loads(pickle.dumps(copy.outcomes))
        assert job.finish().done == 2
