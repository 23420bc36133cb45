"""A person's correction is the result, in whatever form it is saved."""

import os

import nibabel as nib
import numpy as np
import pydicom
import pytest
from PIL import Image

from medunet_monai.io.dicom.rtstruct import write_rtstruct
from medunet_monai.io.dicom.seg import write_dicom_seg
from medunet_monai.io.labels.read import read_labels
from medunet_monai.io.read import read_scan
from medunet_monai.io.slicer import write_seg_nrrd
from medunet_monai.io.write import write_labels, write_scan
from medunet_monai.plan import Plan
from medunet_monai.scan import Scan
from tests.prediction.sites import AFFINE, counts, edit, erase_one_column, labels_in, voxels

WRITERS = {
    "_seg.nii.gz": lambda labels, scan, names, path: write_labels(labels, scan, path),
    "_seg.nii": lambda labels, scan, names, path: write_labels(labels, scan, path),
    "_seg.seg.nrrd": write_seg_nrrd,
    "_seg.nii.gz.seg.nrrd": write_seg_nrrd,
    "_seg.dcm": write_dicom_seg,
    "_rtstruct.dcm": write_rtstruct,
}


def correct(site, suffix, names=("air", "organ"), *, rows=slice(3, 8)):
    """Adds a row of dark voxels to the organ."""
    labels = np.zeros((1, *voxels().shape), np.uint8)
    labels[:, 2:6, rows, 2:4] = len(names) - 1
    WRITERS[suffix](labels, read_scan(site.input / "scan"), names, site.output / f"scan{suffix}")
    return labels[0] > 0


@pytest.mark.parametrize("suffix", WRITERS)
def test_everything_follows_a_correction(site, suffix):
    site.add_series("scan")
    site.run(dicom_seg=True, rtstruct=True)
    before, first_seg = site.contents(), pydicom.dcmread(site.output / "scan_seg.dcm")
    labels = correct(site, suffix)
    saved = site.contents()[f"scan{suffix}"]

    result = site.run()
    assert (result.corrected, result.failures) == (1, [])
    ((origin, size, mean),) = site.table("origin", "organ", "organ mean")
    assert (origin, size, float(mean)) == ("corrected", "0.4", pytest.approx(voxels()[labels].mean()))
    scan = read_scan(site.input / "scan")
    for kind in ("labels", "segments", "dicom_seg", "rtstruct"):
        assert np.array_equal(read_labels(result.cases[0].result.files[kind], scan).labels, labels), kind
    after = site.contents()
    assert after[f"scan{suffix}"] == saved
    assert after["scan_preview.png"] != before["scan_preview.png"]
    assert suffix == "_seg.nii.gz" or before["scan_seg.nii.gz"] in after.values()
    if suffix != "_seg.dcm":
        seg = pydicom.dcmread(site.output / "scan_seg.dcm")
        assert seg.SegmentSequence[0].SegmentAlgorithmType != "AUTOMATIC"
        assert seg.SOPInstanceUID != first_seg.SOPInstanceUID

    assert site.run(version="2", settings={"tta": True}).cases[0].action == "already done"
    assert site.contents("scan_*") == {name: content for name, content in after.items() if name.startswith("scan_")}


def test_the_latest_of_several_corrections_counts_and_none_is_lost(site):
    site.add_series("scan")
    site.run()
    correct(site, "_seg.seg.nrrd", rows=slice(3, 5))
    first = site.contents()["scan_seg.seg.nrrd"]
    site.run()
    correct(site, "_seg.dcm", rows=slice(3, 9))
    second = site.contents()["scan_seg.dcm"]
    os.utime(site.output / "scan_seg.dcm", (1, 1))
    correct(site, "_seg.nii.gz")
    site.run()
    assert site.table("organ") == [("0.4",)]
    assert site.contents("*edited*") == {"scan_seg_edited1.seg.nrrd": first, "scan_seg_edited1.dcm": second}


@pytest.mark.parametrize("names", [("air", "new", "Organ"), ("air", "Segment_1")])
def test_segments_are_matched_by_name_or_by_slicers_numbers(site, names):
    site.add_series("scan")
    site.run()
    labels = correct(site, "_seg.seg.nrrd", names)
    assert not site.run().failures
    assert np.array_equal(labels_in(site.output / "scan_seg.nii.gz"), labels)


@pytest.mark.parametrize("fault", ["names", "grid", "value", "garbage"])
def test_a_correction_that_cannot_be_used_is_named_and_nothing_changes(site, fault):
    site.add_series("scan")
    site.run()
    if fault == "names":
        correct(site, "_seg.seg.nrrd", ("air", "tumour"))
    elif fault == "grid":
        nib.save(nib.Nifti1Image(np.ones((3, 3, 3), np.uint8), np.eye(4)), site.output / "scan_seg.nii.gz")
    elif fault == "value":
        edit(site.output / "scan_seg.nii.gz", lambda labels: labels.fill(7))
    else:
        (site.output / "scan_seg.seg.nrrd").write_bytes(b"half a file")
    before = site.contents("scan_*")
    (failure,) = site.run().failures
    assert "scan_seg." in failure
    assert site.contents("scan_*") == before
    ((status, reason),) = site.table("status", "reason")
    assert (status, failure in reason) == ("check", True)


@pytest.mark.parametrize("ruin", ["zeros", "garbage"])
def test_a_ruined_label_map_is_redone_and_kept(site, ruin):
    site.add("scan.nii")
    site.run()
    path = site.output / "scan_seg.nii.gz"
    edit(path, lambda labels: labels.fill(0)) if ruin == "zeros" else path.write_bytes(b"garbage")
    content = path.read_bytes()
    assert counts(site.run()) == (1, 0)
    assert site.contents("*edited*") == {"scan_seg_edited1.nii.gz": content}
    assert site.table("origin", "organ") == [("predicted", "0.32")]


def test_a_correction_counts_when_its_scan_is_not_among_the_inputs(site):
    site.add_series("elsewhere/scan")
    site.run(site.input / "elsewhere", dicom_seg=True)
    near = site.add("near.nii", size=5)
    site.run(near)
    for name in ("scan", "near"):
        edit(site.output / f"{name}_seg.nii.gz", erase_one_column)
    site.run(site.add("other.nii", size=2))
    assert site.table("case", "origin", "organ", "organ mean") == [
        ("near", "corrected", "0.32", "200.0"),
        ("other", "predicted", "0.16", "200.0"),
        ("scan", "corrected", "0.24", ""),
    ]
    assert not site.files("*.dcm")
    assert site.run(site.input / "elsewhere").corrected == 1
    assert (site.table("organ mean")[2], site.files("*.dcm")) == (("200.0",), ["scan_seg.dcm"])


def test_an_edit_during_a_rerun_is_kept(site):
    site.add("scan.nii")
    site.run()
    (case,) = site.run(version="2", meanwhile=lambda: edit(site.output / "scan_seg.nii.gz", erase_one_column)).cases
    assert "scan_seg_edited1.nii.gz" in case.message
    assert labels_in(site.output / "scan_seg_edited1.nii.gz").sum() == 24


def test_pictures_and_frames_are_corrected_too(site):
    site.add_picture("picture.png")
    write_scan(Scan(voxels=np.stack([voxels(2), voxels(3)]), affine=AFFINE), site.input / "frames.nii")
    site.run()
    edit(site.output / "frames_seg.nii.gz", erase_one_column)
    mask = np.array(Image.open(site.output / "picture_seg.png"))
    erase_one_column(mask)
    Image.fromarray(mask * 255).save(site.output / "picture_seg.png")
    assert site.run().corrected == 2
    assert site.table("organ") == [("0.08",), ("0.16",), ("12",)]


def test_the_training_sets_own_values_are_written_on_request_and_read_back(site):
    plan = Plan(class_names=("air", "organ"), label_values=(0, 420))
    site.add("scan.nii")
    site.run(plan=plan)
    assert labels_in(site.output / "scan_seg.nii.gz").max() == 1
    site.run(plan=plan, label_values=True)
    assert edit(site.output / "scan_seg.nii.gz", erase_one_column).max() == 420
    assert site.run(plan=plan, label_values=True).corrected == 1
    assert (site.table("organ"), site.record("scan")["label_values"]) == ([("0.24",)], [0, 420])
