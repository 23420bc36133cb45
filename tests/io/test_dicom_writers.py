"""SEG and RTSTRUCT, read back with pydicom and with other people's tools."""

import shutil
import subprocess
import warnings

import nibabel as nib
import numpy as np
import pydicom
import pytest
from matplotlib.path import Path as Polygon
from scipy import ndimage

from medunet_monai.errors import OutputError
from medunet_monai.io.dicom.contours import outlines
from medunet_monai.io.dicom.derived import Marks, ObjectUids
from medunet_monai.io.dicom.rtstruct import write_rtstruct
from medunet_monai.io.dicom.seg import write_dicom_seg
from medunet_monai.io.discovery import find_sources
from medunet_monai.io.labels.read import read_labels
from medunet_monai.io.read import read_scan
from medunet_monai.io.write import write_labels
from tests.io.files import AXIAL, FLIP, enhanced, item, random_affine, save, slices, volume, write_nifti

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


@pytest.mark.filterwarnings("ignore::UserWarning:pydicom")
@pytest.mark.parametrize("count", [1, 5])
def test_anonymised_tilted_and_empty(tmp_path, count):
    tilted = AXIAL + np.eye(4, k=1) * [0, 0, 2, 0]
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


WRITERS = pytest.mark.parametrize("write", [write_dicom_seg, write_rtstruct])
IDENTITY = {
    "SpecificCharacterSet": "ISO_IR 100",
    "PatientName": "Müller^Jörg",
    "IssuerOfPatientID": "HOSPITAL",
    "IssuerOfPatientIDQualifiersSequence": [item(UniversalEntityID="1.2.5", UniversalEntityIDType="ISO")],
    "AccessionNumber": "A7",
    "IssuerOfAccessionNumberSequence": [item(LocalNamespaceEntityID="RIS")],
    "PatientBirthDate": "19700102",
    "PatientSex": "M",
    "StudyDate": "20200304",
    "StudyDescription": "Abdomen",
}


def tool(name, *arguments):
    if (path := shutil.which(name)) is None:
        pytest.skip(f"needs {name}")
    run = subprocess.run([path, *map(str, arguments)], capture_output=True, text=True, errors="replace")
    return run.stdout + run.stderr


def rings(shape=(41, 38, 4)):
    """An organ with holes, an island in one of them, an organ at the edge, and a class that is absent."""
    x, y, z = np.indices(shape)
    radius = np.hypot(x - 18, y - 17 - z)
    labels = ((radius < 15) & ((radius > 8) | (radius < 4))).astype(np.uint8)
    labels[(np.hypot(x - 18, y - 6 - z) < 2) | ((x > 33) & (y > 28))] = 2
    labels[2, 2, 1] = 4
    return labels[None]


def series_for(folder, labels, affine=AXIAL, **tags):
    return read_scan(save(folder / "series", slices(volume(labels.shape[1:]), affine, **tags)))


@WRITERS
def test_identity_and_marks(tmp_path, write):
    labels, path = rings(), tmp_path / "a.dcm"
    scan = series_for(tmp_path, labels, series=801, **IDENTITY)
    first = write(labels, scan, CLASSES, path)
    plain = pydicom.dcmread(path)
    assert all(plain[keyword].value == value for keyword, value in IDENTITY.items() if "CharacterSet" not in keyword)
    assert (plain.ContentQualification, plain.SeriesNumber % 10**6) == ("RESEARCH", 80100)
    assert plain.SeriesDescription == "Research only, automatic: 801 secret protocol"
    assert first == ObjectUids.of(path) == write(labels, scan, CLASSES, path, Marks(replaces=[first]))
    assert "replaces" not in pydicom.dcmread(path).SeriesDescription
    assert write(labels[:, ::-1], scan, CLASSES, path).instance != first.instance

    second = write(labels, scan, CLASSES, path, Marks(doubts=["The liver is small."], corrected=True, replaces=[first]))
    marked = pydicom.dcmread(path)
    assert second.series != first.series and second.instance != first.instance
    assert marked.SeriesDescription.startswith("Research only, DOUBTFUL, corrected, replaces earlier")
    assert b"SEMIAUTOMATIC" in path.read_bytes() and b"Doubtful: The liver is small." in path.read_bytes()
    assert first.instance in str(marked)
    given = ObjectUids(first.sop_class, "1.5", "1.6")
    assert write(labels, scan, CLASSES, path, Marks(uids=given)) == ObjectUids.of(path) == given


def test_each_object_of_a_series_has_its_own_number(tmp_path):
    save(tmp_path / "series", slices(EchoNumbers=1) + slices(EchoNumbers=2))
    numbers = {1}
    for scan in map(read_scan, find_sources(tmp_path / "series").sources):
        for write in (write_dicom_seg, write_rtstruct):
            write(scan.voxels % 5, scan, CLASSES, tmp_path / "a.dcm")
            numbers.add(pydicom.dcmread(tmp_path / "a.dcm").SeriesNumber)
    assert len(numbers) == 5


@WRITERS
@pytest.mark.filterwarnings("ignore::UserWarning:pydicom")
def test_odd_patient_values_are_kept_and_never_quoted(tmp_path, write, caplog):
    tags = {"PatientID": "SECRET" * 20, "PatientName": "SECRET" * 20, "StudyInstanceUID": "SECRET"}
    scan = series_for(tmp_path, rings(), PatientBirthDate="SECRET", **tags)
    caplog.clear()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        write(rings(), scan, CLASSES, tmp_path / "a.dcm")
    assert not caught and not caplog.records
    assert all(pydicom.dcmread(tmp_path / "a.dcm")[keyword].value == value for keyword, value in tags.items())


@WRITERS
@pytest.mark.filterwarnings("ignore::UserWarning:pydicom")
@pytest.mark.parametrize("form", ["plain", "marked", "empty", "enhanced", "anonymised", "a UID on each slice"])
def test_dciodvfy_finds_no_error(tmp_path, write, form):
    labels = rings() * (form != "empty")
    images = slices(volume(labels.shape[1:]), random_affine(1), **IDENTITY)
    for index, image in enumerate(images):
        if form == "anonymised":
            image.update(
                {"PatientBirthDate": "0", "PatientSex": "U", "StudyInstanceUID": "", "FrameOfReferenceUID": ""}
            )
        elif form == "a UID on each slice":
            image.SeriesInstanceUID = f"1.2.7.{index}"
    scan = read_scan(save(tmp_path / "series", [enhanced(images)] if form == "enhanced" else images))
    first = write(labels, scan, CLASSES, tmp_path / "a.dcm")
    if form == "marked":
        write(
            labels, scan, CLASSES, tmp_path / "a.dcm", Marks(doubts=["Odd. " * 300], corrected=True, replaces=[first])
        )
    report = tool("dciodvfy", tmp_path / "a.dcm")
    assert ("Segmentation" in report or "RTStructureSet" in report) and "Error" not in report, report


def on_scan(path, scan):
    """A mask from another tool, sampled at the scan's voxels."""
    image = nib.load(path)
    to_image = np.linalg.solve(image.affine, scan.affine)
    options = {"output_shape": scan.voxels.shape[1:], "order": 0, "mode": "grid-constant"}
    return ndimage.affine_transform(image.get_fdata(), to_image, **options)


@pytest.mark.parametrize("affine", [AXIAL, random_affine(1)], ids=["axial", "oblique"])
def test_dcmqi_and_highdicom_read_the_seg_exactly(tmp_path, affine):
    labels, highdicom = rings(), pytest.importorskip("highdicom")
    scan = series_for(tmp_path, labels, affine)
    write_dicom_seg(labels, scan, CLASSES, tmp_path / "a.dcm")
    segmentation = highdicom.seg.segread(tmp_path / "a.dcm")
    uids = [image.instance_uid for image in scan.header]
    assert np.array_equal(segmentation.get_pixels_by_source_instance(uids, combine_segments=True).T, labels[0])
    tool("segimage2itkimage", "--inputDICOM", tmp_path / "a.dcm", "--outputDirectory", tmp_path, "-t", "nii")
    assert np.array_equal(sum(on_scan(path, scan) for path in tmp_path.glob("*.nii.gz")), labels[0])


def test_plastimatch_reads_the_rtstruct_exactly(tmp_path):
    labels = rings()
    scan = series_for(tmp_path, labels)
    write_labels(labels, scan, tmp_path / "grid.nii.gz")
    write_rtstruct(labels, scan, ["background", *"abcd"], tmp_path / "a.dcm")
    outputs = ("--output-prefix", tmp_path / "masks", "--prefix-format", "nii.gz")
    tool("plastimatch", "convert", "--input", tmp_path / "a.dcm", "--fixed", tmp_path / "grid.nii.gz", *outputs)
    for number, name in ((1, "a"), (2, "b"), (4, "d")):
        assert np.array_equal(on_scan(tmp_path / "masks" / f"{name}.nii.gz", scan), labels[0] == number)


def test_contours_lie_on_their_slices_of_an_oblique_tilted_series(tmp_path):
    labels = rings()
    scan = series_for(tmp_path, labels, random_affine(2) @ (np.eye(4) + np.eye(4, k=1) * [0, 0, 0.7, 0]))
    write_rtstruct(labels, scan, CLASSES, tmp_path / "a.dcm")
    rebuilt = np.zeros_like(labels[0])
    for region in pydicom.dcmread(tmp_path / "a.dcm").ROIContourSequence:
        for contour in region.get("ContourSequence", []):
            points = nib.affines.apply_affine(
                np.linalg.inv(FLIP @ scan.affine), np.reshape(contour.ContourData, (-1, 3))
            )
            index = round(points[0, 2])
            assert np.allclose(points[:, 2], index, atol=1e-3)
            assert contour.ContourImageSequence[0].ReferencedSOPInstanceUID == scan.header[index].instance_uid
            rebuilt[filled(points[:, :2], rebuilt.shape[:2]), index] = region.ReferencedROINumber
    assert np.array_equal(rebuilt, labels[0])


@WRITERS
def test_our_own_reader_gets_the_labels_back(tmp_path, write):
    scan, path, names = series_for(tmp_path, rings(), random_affine(3)), tmp_path / "a.dcm", [*CLASSES[:4], "cyst"]
    write(rings(), scan, names, path, Marks(replaces=[write(rings() * 0, scan, names, path)]))
    assert np.array_equal(read_labels(path, scan).numbered_as(names), rings()[0])


def filled(polygon, shape):
    return Polygon(polygon).contains_points(np.argwhere(np.ones(shape))).reshape(shape)


@pytest.mark.parametrize("seed", range(20))
def test_outlines_cover_each_pixel_of_any_mask_once(seed):
    mask = np.random.default_rng(seed).random((15, 19)) < 0.3 + seed / 30
    assert np.array_equal(sum(filled(polygon[:, ::-1], mask.shape) for polygon in outlines(mask)), mask)
