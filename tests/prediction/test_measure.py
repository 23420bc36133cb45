import numpy as np
import pytest

from medunet_monai import measure
from medunet_monai.cli import main
from medunet_monai.io.dicom.seg import write_dicom_seg
from medunet_monai.io.read import read_scan
from medunet_monai.io.slicer import write_seg_nrrd
from medunet_monai.io.write import write_labels
from medunet_monai.scan import Scan
from tests.prediction.sites import AFFINE, counts, edit, erase_one_column, voxels


def write_map(path, size=4, value=1, affine=AFFINE):
    labels = (voxels(size)[None] > 100).astype(np.uint8) * value
    write_labels(labels, Scan(voxels=labels, affine=affine), path)
    return path


@pytest.mark.parametrize(
    ("scan", "label"),
    [
        ("scans/{}.nii", "labels/{}.nii.gz"),
        ("imagesTr/{}_0000.nii", "labelsTr/{}.nii"),
        ("all/{}.nii", "all/{}_seg.nii"),
        ("all/{}/image.nii", "all/{}/mask.nii"),
        ("scans/{}/t2.nii", "labels/{}.nii"),
        ("all/{}.nii", "all/labels/{}.nii"),
    ],
)
def test_label_maps_find_their_scans_in_the_usual_layouts(site, scan, label):
    for size, patient in enumerate(("p1", "p10"), 2):
        site.add(scan.format(patient), size)
        write_map(site.input / label.format(patient), size, value=5)
    folders = [site.input / name.split("/{")[0] for name in (scan, label)]
    assert counts(measure(*folders, site.output, names={5: "liver"})) == (2, 0)
    assert sorted(site.table("status", "origin", "liver", "liver mean")) == [
        ("ok", "given", size, "200.0") for size in ("0.16", "0.24")
    ]
    assert counts(measure(*folders, site.output, names={5: "liver"})) == (0, 2)


def test_a_folder_of_masks_is_one_label_map(site):
    site.add("s1/ct.nii")
    write_map(site.input / "s1/segmentations/liver.nii.gz", size=2)
    write_map(site.input / "s1/segmentations/spleen.nii.gz", size=0)
    assert not measure(site.input, site.input, site.output).failures
    assert site.table("case", "liver", "spleen status") == [("s1/ct", "0.16", "absent")]


@pytest.mark.parametrize("form", ["seg", "slicer", "result"])
def test_labels_are_laid_over_the_series_of_their_study_and_no_other(site, form):
    site.add_series("t2", 1)
    finer = AFFINE @ np.array([[-0.5, 0, 0, 13.25], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
    site.add_series("t1", 2, values=voxels().repeat(2, axis=0)[::-1] * 2, affine=finer)
    site.add_series("stranger", 3, size=5, StudyInstanceUID="1.9", PatientID="other")
    scan, labels = read_scan(site.input / "t2"), site.input.parent / "labels"
    if form == "result":
        site.run(site.input / "t2", output_dir=labels)
    else:
        write, name = (write_dicom_seg, "any.dcm") if form == "seg" else (write_seg_nrrd, "t2.seg.nrrd")
        write((scan.voxels > 100).astype(np.uint8), scan, ("air", "organ"), labels / name)
    result = measure(site.input, labels, site.output, dicom_seg=True)
    assert site.table("case", "status", "organ", "organ median") == [
        ("t1", "ok", "0.32", "400.0"),
        ("t2", "ok", "0.32", "200.0"),
    ]
    assert (len(result.skipped), len(site.files("*.dcm"))) == (1, 2)


def test_files_that_only_share_a_folder_get_the_labels_with_a_doubt(site):
    site.add("t1.nii"), site.add("t2.nii", seed=1)
    measure(site.input, write_map(site.input.parent / "t2_seg.nii"), site.output)
    assert site.table("case", "status", "class 1") == [("t1", "check", "0.32"), ("t2", "ok", "0.32")]


def test_a_cohorts_unlabelled_scans_borrow_nothing_and_stray_maps_are_refused(site):
    site.add("p1.nii"), site.add("p2.nii", size=5), site.add("p4.nii", size=6)
    labels, far = site.input.parent / "labels", AFFINE + np.eye(4, k=3) * 900
    write_map(labels / "p1.nii"), write_map(labels / "p3.nii"), write_map(labels / "p4.nii", affine=far)
    outside, stray = measure(site.input, labels, site.output).failures
    assert ("wholly outside" in outside, "p3.nii: belongs to no one scan" in stray) == (True, True)
    assert [row for row in site.table("case", "status") if row[1] == "ok"] == [("p1", "ok")]
    assert not site.files("p2*")


def test_the_command_follows_a_changed_label_map(site, capsys):
    path = write_map(site.input.parent / "drawn.nii.gz", value=3)
    command = ["measure", str(site.add("scan.nii")), str(path), str(site.output), "--names", "3=left kidney"]
    main(command)
    edit(path, erase_one_column)
    main(command)
    assert site.table("case", "left kidney") == [("scan", "0.24")]


def test_unnamed_maps_in_a_patients_folder_find_their_series_by_grid(site):
    shifted = AFFINE + np.eye(4, k=3) * 0.5
    site.add_series("p1/t1", 1), site.add_series("p1/t2", 2, size=5, affine=shifted)
    labels = site.input.parent / "labels"
    write_map(labels / "p1/drawing1.nii", size=2), write_map(labels / "p1/drawing2.nii", size=3, affine=shifted)
    assert not measure(site.input, labels, site.output).failures
    assert site.table("case", "class 1") == [("p1/t1", "0.16"), ("p1/t2", "0.24")]
