"""stored/0.1.0 is an output folder as that version wrote it, for the two scans below, with one map set aside."""

import shutil
from pathlib import Path

import pytest

from tests.io.files import write_nifti
from tests.prediction.sites import AFFINE, counts, edit, erase_one_column, voxels


@pytest.fixture
def released(site):
    shutil.copytree(Path(__file__).parent / "stored/0.1.0", site.output)
    (site.input / "sub").mkdir()
    for name, size in (("a.nii", 3), ("sub/b.nii", 4)):
        write_nifti(site.input / name, (voxels(size) > 100).astype("int16") * 200, AFFINE)
    return site


def test_its_results_stay_in_the_table_beside_new_ones(released):
    before = released.contents("[ab]_*")
    released.run(released.add("new.nii"))
    assert released.contents("[ab]_*") == before
    assert released.table("case", "status", "organ") == [
        ("a", "ok", "0.24"),
        ("new", "ok", "0.32"),
        ("sub/b", "ok", "0.32"),
    ]
    assert released.files("*_2*") == []


@pytest.mark.parametrize(("weights", "cases"), [("a", 2), ("b", 4)])
def test_no_label_map_is_lost_to_a_new_release_or_new_weights(released, weights, cases):
    before = set(released.contents("*_seg*").values())
    assert counts(released.run(version="2", weights=weights)) == (2, 0)
    assert before < set(released.contents("*_seg*").values())
    assert len(released.table()) == cases


def test_a_correction_that_it_ignored_now_counts(released):
    edit(released.output / "a_seg.nii.gz", erase_one_column)
    released.run(version="2")
    assert released.table("case", "origin", "organ")[0] == ("a", "corrected", "0.16")


def test_its_set_aside_maps_are_no_scans(released):
    shutil.copytree(released.input, released.output, dirs_exist_ok=True)
    assert released.files("*edited*") == ["sub/b_seg_edited1.nii.gz"]
    assert len(released.run(released.output).cases) == 2
