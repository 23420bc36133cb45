"""Segmentations are read back with pydicom alone, which shares no placing code with the writer."""

import nibabel as nib
import numpy as np
import pydicom
import pytest

from medunet_monai.errors import OutputError
from medunet_monai.io.dicom.seg import write_dicom_seg
from medunet_monai.io.discovery import find_sources
from medunet_monai.io.read import read_scan
from medunet_monai.io.write import write_labels
from tests.io.files import AXIAL, FLIP, enhanced, random_affine, save, slices, volume, write_nifti

pytest.importorskip("highdicom")
CLASSES = ["background", "liver", "right kidney", "Kidney_left", "läsion\\" + "x" * 80]


def written(scan, folder, labels=None):
    """Write both outputs, check that they agree in patient space, and give the segmentation."""
    labels = (scan.voxels % 5).astype(np.uint8) if labels is None else labels
    write_labels(labels, scan, folder / "seg.nii.gz")
    write_dicom_seg(labels, scan, CLASSES, folder / "seg.dcm")
    nifti, segmentation = nib.load(folder / "seg.nii.gz"), pydicom.dcmread(folder / "seg.dcm")
    shared = segmentation.SharedFunctionalGroupsSequence[0]
    along_row, down_column = np.reshape(shared.PlaneOrientationSequence[0].ImageOrientationPatient, (2, 3))
    row_gap, column_gap = shared.PixelMeasuresSequence[0].PixelSpacing
    rebuilt = np.zeros(nifti.shape, np.uint8)
    frames = segmentation.pixel_array.reshape(-1, segmentation.Rows, segmentation.Columns)
    for pixels, groups in zip(frames, segmentation.PerFrameFunctionalGroupsSequence, strict=True):
        steps = np.argwhere(pixels) @ np.array([down_column * row_gap, along_row * column_gap])
        points = steps + np.array(groups.PlanePositionSequence[0].ImagePositionPatient)
        indices = nib.affines.apply_affine(np.linalg.inv(nifti.affine) @ FLIP, points)
        assert np.allclose(indices, indices.round(), atol=0.01) and (indices > -0.5).all()
        rebuilt[tuple(indices.round().astype(int).T)] = groups.SegmentIdentificationSequence[0].ReferencedSegmentNumber
    assert np.array_equal(rebuilt, nifti.dataobj)
    return segmentation


def references(segmentation):
    for groups in segmentation.PerFrameFunctionalGroupsSequence:
        position = groups.PlanePositionSequence[0].ImagePositionPatient
        yield position, groups.DerivationImageSequence[0].SourceImageSequence[0]


@pytest.mark.parametrize(
    "affine",
    [AXIAL, AXIAL @ np.diag([1, 1, -1, 1]), random_affine(1), random_affine(2) @ np.diag([1, 1, -1, 1])],
    ids=["axial", "descending", "oblique", "oblique-descending"],
)
def test_matches_the_nifti_and_refers_to_its_slices(tmp_path, affine):
    images = slices(affine=affine)
    segmentation = written(read_scan(save(tmp_path / "series", images)), tmp_path)
    positions = {image.SOPInstanceUID: image.ImagePositionPatient for image in images}
    for position, reference in references(segmentation):
        assert np.allclose(position, positions[reference.ReferencedSOPInstanceUID])
    series = segmentation.ReferencedSeriesSequence[0]
    assert {image.ReferencedSOPInstanceUID for image in series.ReferencedInstanceSequence} == set(positions)
    assert (series.SeriesInstanceUID, segmentation.StudyInstanceUID) == ("1.2.3.1", "1.2.3")
    assert (segmentation.FrameOfReferenceUID, segmentation.PatientID) == ("1.2.4", "SECRET")
    assert "SEG" in find_sources(tmp_path).skipped[0][1]


def test_coded_anatomy(tmp_path):
    segments = written(read_scan(save(tmp_path / "series", slices())), tmp_path).SegmentSequence
    kinds = [segment.SegmentedPropertyTypeCodeSequence[0] for segment in segments]
    assert [kind.CodeValue for kind in kinds] == ["10200004", "64033007", "64033007", "85756007"]
    assert [kind.SegmentedPropertyTypeModifierCodeSequence[0].CodeMeaning for kind in kinds[1:3]] == ["Right", "Left"]
    assert segments[3].SegmentLabel == "läsion/" + "x" * 56


def test_one_echo_of_a_multi_frame_file(tmp_path):
    save(tmp_path / "series", [enhanced(slices(EchoTime=2) + slices(volume(seed=1), EchoTime=4)[::-1])])
    segmentation = written(read_scan(find_sources(tmp_path / "series").sources[1]), tmp_path)
    frames = {(position[2], reference.ReferencedFrameNumber) for position, reference in references(segmentation)}
    assert frames == {(6, 6), (2, 7), (-2, 8), (-6, 9), (-10, 10)}


@pytest.mark.parametrize("count", [1, 5])
def test_anonymised_tilted_and_empty(tmp_path, count):
    tilted = AXIAL + np.eye(4, k=1) * [0, 0, 1, 0]
    images = slices(volume((7, 6, count)), tilted, PatientName="anon", StudyDate="00000000", SOPInstanceUID="1.1")
    for image in images:
        del image.PatientID, image.FrameOfReferenceUID, image.StudyInstanceUID, image.SliceThickness
    scan = read_scan(save(tmp_path / "series", images))
    written(scan, tmp_path)
    assert len(written(scan, tmp_path, np.zeros(scan.voxels.shape, np.uint8)).SegmentSequence) == 4


def test_needs_a_dicom_input(tmp_path):
    with pytest.raises(OutputError, match="DICOM series"):
        written(read_scan(write_nifti(tmp_path / "a.nii")), tmp_path)


def test_scanner_series(tmp_path, real_data):
    vendors = real_data("dicom_vendors")
    folders = [vendors / "dcm_qa_fmap/In", vendors / "dcm_qa_me/In", vendors / "totalsegmentator/example_ct_dicom"]
    for folder in (*folders, next(real_data("chaos").rglob("T2SPIR")) / "DICOM_anon"):
        scan = read_scan(find_sources(folder).sources[-1])
        written(scan, tmp_path, (scan.voxels > np.quantile(scan.voxels, 0.99)).astype(np.uint8))
