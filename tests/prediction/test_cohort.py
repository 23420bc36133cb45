"""A hospital's export: choosing series, joining rows, Dixon images, and scans of other body parts."""

import logging
import shutil

import numpy as np
import pytest

from medunet_monai.errors import InputError, OptionError
from medunet_monai.io.write import write_scan
from medunet_monai.prediction.outcomes import log_result
from medunet_monai.scan import Scan
from tests.prediction.sites import AFFINE, counts, edit, erase_one_column, labels_in, voxels

WATER, FAT = voxels(), voxels(3) * 3 // 4  # 200 and 150, where both are bright


def add_dixon(site, *kinds):
    for number, (kind, values) in enumerate((("W", WATER), ("F", FAT)), 1):
        if kind in kinds:
            site.add_series("exam", number, values=values, ImageType=["DERIVED", "PRIMARY", kind], SeriesDescription="")


def test_a_dixon_set_gives_a_fat_fraction_and_its_fat_image_is_doubted(site):
    add_dixon(site, "W")
    site.run()
    add_dixon(site, "F")
    site.run()
    water, fat = site.table("image_kind", "status", "organ status", "organ fat fraction", "findings")
    organ = WATER > 100
    assert water[:3] == ("water", "ok", "whole")
    assert float(water[3]) == pytest.approx(FAT[organ].sum() / (WATER + FAT)[organ].sum(), abs=1e-4)
    assert fat[:4] == ("fat", "check", "doubtful", "")
    assert "fat-only" in fat[4]
    assert counts(site.run()) == (0, 2)


def test_converted_dixon_images_are_known_by_their_names(site):
    for name, values in {"vibe_W": WATER, "vibe_F": FAT, "p7_F": FAT}.items():
        write_scan(Scan(voxels=values[None], affine=AFFINE), site.input / f"{name}.nii")
    site.run()
    rows = [
        (case, status, bool(fraction)) for case, status, fraction in site.table("case", "status", "organ fat fraction")
    ]
    assert rows == [("p7_F", "ok", False), ("vibe_F", "check", False), ("vibe_W", "ok", True)]


def test_a_scan_with_none_of_the_organs_says_so_and_has_no_seg(site):
    site.add_series("brain", size=0)
    result = site.run(dicom_seg=True, rtstruct=True)
    assert (result.flagged, site.table("status", "organ status")) == (0, [("no_organs", "absent")])
    assert not labels_in(site.output / "brain_seg.nii.gz").any()
    assert not site.files("*.dcm")
    assert counts(site.run(dicom_seg=True, rtstruct=True)) == (0, 1)


def test_identifying_tags_appear_only_while_columns_names_them(site):
    site.add_series("exam", SequenceName="tse2d")
    site.add("scan.nii", size=5)
    for columns in ((), ("PatientID", "00100010"), ()):
        result = site.run(columns=columns)
        assert any(b"secret" in content.lower() for content in site.contents().values()) == bool(columns)
        if columns:
            assert (result.done, site.table(*columns)) == (0, [("SECRET", "Secret^Name"), ("", "")])
    assert site.table("series_number", "series_description", "sequence")[0] == ("1", "t2 tse", "tse2d")
    with pytest.raises(OptionError, match="Did you mean PatientID"):
        site.run(columns="PatentID")


def test_a_refused_series_can_be_joined_too(site):
    site.add_series("exam")
    site.run(refuses=True, columns="PatientID")
    ((status, patient, reason),) = site.table("status", "PatientID", "reason")
    assert (status, patient, "this bundle is for CT" in reason) == ("failed", "SECRET", True)


@pytest.mark.parametrize(
    ("series", "numbers"), [(2, "2"), ("T2", "3"), ("fat", "2"), (("water", "haste"), "13"), ("1", "1")]
)
def test_series_chooses_by_number_kind_or_text(site, series, numbers):
    add_dixon(site, "W", "F")
    site.add_series("exam", 3, size=5, SeriesDescription="t2 haste fat sat 1")
    result = site.run(series=series)
    assert site.table("series_number") == [(number,) for number in numbers]
    assert len(result.skipped) == 3 - len(numbers)
    with pytest.raises(InputError, match="matches none"):
        site.run(series="dwi")


def test_a_dry_run_says_what_would_happen_and_writes_nothing(site, caplog):
    site.add_series("done")
    assert not site.run(dry_run=True).report
    assert not site.output.exists()
    site.run()
    site.add("new.nii", size=5)
    (site.input / "broken.nii").write_bytes(b"broken")
    before = site.contents()
    with caplog.at_level(logging.INFO):
        log_result(site.run(dry_run=True), dry_run=True)
    assert site.contents() == before
    for line in (
        "broken: would be refused",
        "done (series 1, t2 tse, 6 slices): already done",
        "new: would be segmented",
    ):
        assert line in caplog.text


def test_a_zipped_study_is_the_same_scan_as_the_unpacked_one(site):
    site.add_series("exam")
    shutil.make_archive(site.input.parent / "export", "zip", site.input)
    assert counts(site.run(site.input.parent / "export.zip", dicom_seg=True, columns="PatientID")) == (1, 0)
    assert counts(site.run()) == (0, 1)


def test_a_tilted_series_can_be_corrected(site):
    tilted = AFFINE.copy()
    tilted[1, 2] = 1.5
    site.add_series("tilted", affine=tilted)
    path = site.run().cases[0].result.files["labels"]
    assert np.count_nonzero(edit(path, erase_one_column)) == 24
    assert (site.run().failures, site.table("organ")) == ([], [("0.24",)])
