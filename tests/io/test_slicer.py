"""Read back by slicerio, the reader that 3D Slicer's documentation names, and by ITK, which Slicer reads with."""

import numpy as np
import pytest
from pydicom.sr.codedict import codes

from medunet_monai.io.anatomy import ORGANS
from medunet_monai.io.colours import class_colours
from medunet_monai.io.read import read_scan
from medunet_monai.io.slicer import write_seg_nrrd
from medunet_monai.scan import Scan
from tests.io.files import random_affine, volume


def test_segments_are_named_coloured_coded_and_placed(tmp_path):
    slicerio = pytest.importorskip("slicerio")
    scan, path = Scan(voxels=volume()[None], affine=random_affine(0)), tmp_path / "a.seg.nrrd"
    labels = (scan.voxels % 3).astype(np.uint8)
    write_seg_nrrd(labels, scan, ["background", "liver", "Kidney_L", "cyst\nencoding: raw"], path)
    segmentation = slicerio.read_segmentation(str(path))
    liver, kidney, cyst = segmentation["segments"]
    assert [(segment["name"], segment["labelValue"]) for segment in (liver, kidney, cyst)] == [
        *(("liver", 1), ("Kidney_L", 2), ("cyst encoding: raw", 3))
    ]
    assert np.allclose(np.multiply(liver["color"], 255), class_colours(2)[1], atol=0.01)
    assert [kidney["terminology"][part][2] for part in ("type", "typeModifier")] == ["Kidney", "Left"]
    assert cyst["terminology"]["type"][2] == "Tissue" and np.array_equal(segmentation["voxels"], labels[0])
    again = read_scan(path)
    assert np.array_equal(again.voxels, labels) and np.allclose(again.affine, scan.affine)


def test_organ_codes_are_those_of_the_dicom_standard():
    for code in ORGANS.values():
        assert getattr(codes.SCT, code.meaning.title().replace(" ", "")).value == code.value
