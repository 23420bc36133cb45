import json
import random

import pytest

from medunet_monai.prediction.ownership import folded


def inputs_by_output(site):
    return {name: json.loads((site.output / name).read_text())["input_file"] for name in site.files("*_record.json")}


def test_a_numbered_name_never_takes_another_scans_plain_one(site):
    for name in ("scan.nii", "scan.nii.gz", "scan_2.nii"):
        site.add(name)
    site.run()
    assert inputs_by_output(site) == {
        "scan_record.json": "scan.nii",
        "scan_2_record.json": "scan_2.nii",
        "scan_3_record.json": "scan.nii.gz",
    }


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("output", ["out", "in", "in/a"])
def test_names_stay_apart_and_stable_as_inputs_arrive(site, tmp_path, seed, output):
    site.output = tmp_path / output
    stems = ("é", "e\u0301", "É", "é_2", "a/é", "A/é", "a/a/é")
    names = [stem + extension for stem in stems for extension in (".nii", ".nii.gz")]
    random.Random(seed).shuffle(names)
    known, contents = {}, {}
    for arrivals in (names[:4], names[4:7], names[7:9]):
        added = [site.add(name) for name in arrivals]
        contents |= {path: path.read_bytes() for path in added}
        result = site.run()
        assert (result.done + result.already_done, result.skipped) == (len(contents), [])
        assert result.already_done == len(known)
        assert known.items() <= (known := inputs_by_output(site)).items()
    assert len({folded(name) for name in known}) == len(contents)
    assert all(path.read_bytes() == content for path, content in contents.items())


def test_a_mirrored_folder_is_not_in_a_files_way(site):
    for name in ("scan.nii", "scan_preview.png/x.nii", "report.html/x.nii"):
        site.add(name)
    result = site.run()
    assert (result.done, result.report.name) == (3, "report_2.html")


def test_an_input_named_like_an_output_is_kept_and_read(site):
    site.output = site.input
    site.add("scan.nii.gz")
    content = site.add("scan_seg.nii.gz", size=5).read_bytes()
    assert (site.run().done, site.run(weights="b").done) == (2, 2)
    assert (site.input / "scan_seg.nii.gz").read_bytes() == content
    assert inputs_by_output(site) == {"scan_2_record.json": "scan.nii.gz", "scan_seg_record.json": "scan_seg.nii.gz"}


def test_other_peoples_files_are_kept(site):
    site.add("scan.nii")
    site.output.mkdir()
    theirs = ["SCAN_record.json", "batch.json", "labels_itksnap.txt", "report.html", "volumes.csv"]
    for name in theirs:
        (site.output / name).write_text("{}")
    for weights in "ab":
        assert site.run(weights=weights, colour_table=True).report.name == "report_2.html"
    assert all((site.output / name).read_text() == "{}" for name in theirs)
    assert site.files("*_seg*") == ["scan_2_seg.nii.gz"]
    assert not site.files("*_3*")


def test_a_record_owns_only_files_of_its_own_case(site):
    path = site.add("scan.nii")
    site.run()
    record = site.output / "scan_record.json"
    record.write_text(record.read_text().replace("scan_preview.png", "../in/scan.nii"))
    site.run(weights="b")
    assert path.exists()


def test_outputs_of_an_earlier_run_elsewhere_in_the_input_are_not_inputs(site):
    site.add_picture("picture.png")
    site.run(output_dir=site.input / "first", colour_table=True)
    result = site.run(output_dir=site.input / "second")
    assert (result.done, result.skipped) == (1, [])


def test_files_given_one_at_a_time_do_not_replace_each_other(site):
    for path in (site.add("scan.nii"), site.add("scan.nii.gz")):
        site.run(input_path=path)
    assert inputs_by_output(site) == {"scan_record.json": "scan.nii", "scan_2_record.json": "scan.nii.gz"}
    assert site.run().already_done == 2


def test_a_scan_saved_in_another_format_replaces_its_result(site):
    old = site.add("scan.nii")
    site.run()
    old.unlink()
    site.add_picture("scan.png")
    site.run()
    assert site.files("*_seg*") == ["scan_seg.png"]


def test_a_series_keeps_its_name_when_another_joins_its_folder(site):
    site.add_series("exam", number=2)
    site.run()
    site.add_series("exam", number=1)
    result = site.run()
    assert (result.done, result.already_done) == (1, 1)
    assert site.files("*_seg*") == ["exam_seg.nii.gz", "exam_series1_seg.nii.gz"]


def test_two_exports_with_the_same_file_names_stay_apart(site):
    for folder in ("first", "second"):
        site.add_series(folder)
        site.run(input_path=site.input / folder)
    assert site.files("*_seg*") == ["first_seg.nii.gz", "second_seg.nii.gz"]


def test_the_longest_names_still_fit(site):
    for end in "ab":
        site.add("short.nii").rename(site.input / ("é" * 125 + end + ".nii"))
    assert site.run(probabilities=True).done == 2
    assert site.run(probabilities=True).already_done == 2


def test_a_namesake_from_another_folder_takes_the_name_and_loses_no_labels(site):
    site.run(input_path=site.add("p1/mr/t2.nii.gz", size=3))
    first = (site.output / "t2_seg.nii.gz").read_bytes()
    site.run(input_path=site.add("p2/mr/t2.nii.gz", size=5))
    assert (
        (site.output / "t2_seg_earlier1.nii.gz").read_bytes() == first != (site.output / "t2_seg.nii.gz").read_bytes()
    )
    moved = (site.input / "p2").rename(site.input / "p3")
    site.run(input_path=moved / "mr", weights="b")
    assert site.files("*_seg*") == ["t2_seg.nii.gz", "t2_seg_earlier1.nii.gz"]
