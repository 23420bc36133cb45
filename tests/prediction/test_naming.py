import json
import random
from pathlib import PurePosixPath

import pytest

from medunet_monai.prediction import naming
from medunet_monai.prediction.folder import OutputFolder
from medunet_monai.prediction.listing import Listing
from medunet_monai.prediction.result import folded
from medunet_monai.scan import Format, Source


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
    assert (site.run().done, site.run(version="2").done) == (2, 2)
    assert (site.input / "scan_seg.nii.gz").read_bytes() == content
    assert inputs_by_output(site) == {"scan_2_record.json": "scan.nii.gz", "scan_seg_record.json": "scan_seg.nii.gz"}


def test_other_peoples_files_are_kept(site):
    site.add("scan.nii")
    site.output.mkdir()
    theirs = ["SCAN_record.json", "batch.json", "labels_itksnap.txt", "report.html", "volumes.csv"]
    for name in theirs:
        (site.output / name).write_text("{}")
    for _ in range(2):
        assert site.run(colour_table=True).report.name == "report_2.html"
    assert all((site.output / name).read_text() == "{}" for name in theirs)
    assert site.files("*_seg*.nii.gz") == ["scan_2_seg.nii.gz"]
    assert not site.files("*_3*")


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


def test_a_series_keeps_its_name_when_another_joins_its_folder(site):
    site.add_series("exam", number=2)
    site.run()
    site.add_series("exam", number=1, size=5)
    result = site.run()
    assert (result.done, result.already_done) == (1, 1)
    assert site.files("*_seg*.nii.gz") == ["exam_seg.nii.gz", "exam_series1_seg.nii.gz"]


def test_two_exports_with_the_same_file_names_stay_apart(site):
    for seed, folder in enumerate(("first", "second")):
        site.add_series(folder, seed=seed)
        site.run(input_path=site.input / folder)
    assert site.files("*_seg*.nii.gz") == ["first_seg.nii.gz", "second_seg.nii.gz"]


def test_the_longest_names_still_fit(site):
    for end in "ab":
        site.add("short.nii").rename(site.input / ("é" * 125 + end + ".nii"))
    assert site.run(probabilities=True).done == 2
    assert site.run(probabilities=True).already_done == 2


def test_naming_many_namesakes_takes_linear_work(site, monkeypatch):
    asked, is_free = [], Listing.is_free
    monkeypatch.setattr(Listing, "is_free", lambda self, stem: asked.append(stem) or is_free(self, stem))
    monkeypatch.setattr(naming, "folded", lambda name: asked.append(name) or folded(name))
    sources = [
        Source(path=site.input, files=(site.input / str(n),), format=Format.DICOM, name=PurePosixPath("series1"))
        for n in range(1000)
    ]
    stems = naming.name_results(dict.fromkeys(sources, ""), sources, OutputFolder(site.output))
    assert len(set(stems.values())) == 1000
    assert len(asked) < 10_000
