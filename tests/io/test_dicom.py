import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from pydicom import dcmwrite, uid
from pydicom.encaps import encapsulate, generate_frames

from medunet_monai.io import child_process
from medunet_monai.io.dicom import headers
from medunet_monai.io.dicom.pixels import check_whole
from medunet_monai.io.discovery import find_sources
from medunet_monai.io.read import read_scan
from tests.io.files import (
    AXIAL,
    SYNTAXES,
    assert_reads,
    cases,
    enhanced,
    item,
    random_affine,
    refused,
    save,
    slices,
    volume,
)

SAGITTAL = AXIAL[[2, 0, 1, 3]]


@pytest.mark.parametrize("seed", range(12))
def test_order_and_spacing_come_from_positions(tmp_path, seed):
    affine, rng = random_affine(seed), np.random.default_rng(seed)
    images = slices(affine=affine)
    numberings = [[None] * 5, [1] * 5, [1, 4, 2, 5, 3], [5, 4, 3, 2, 1]]
    for image, number in zip(images, numberings[seed % 4], strict=True):
        image.InstanceNumber = number
    order = rng.permutation(5)
    scan = assert_reads(save(tmp_path, [images[index] for index in order], name="IM{}"), affine=affine)
    assert [file.name for file in scan.source.files] == [f"IM{index}" for index in np.argsort(order)]
    assert (scan.modality, scan.voxels.dtype, scan.notes) == ("MR", np.uint16, [])


@pytest.mark.parametrize("syntax", SYNTAXES)
@pytest.mark.parametrize("multi_frame", [False, True])
def test_transfer_syntaxes(tmp_path, syntax, multi_frame):
    data = volume((17, 15, 3)) * 3
    images = [enhanced(slices(data))] if multi_frame else slices(data)
    assert_reads(save(tmp_path, images, syntax=SYNTAXES[syntax]), data)


@pytest.mark.parametrize(("syntax", "dtype"), [(uid.JPEGBaseline8Bit, "u1"), (uid.JPEGExtended12Bit, "u2")])
def test_lossy_jpeg(tmp_path, syntax, dtype):
    data = volume((17, 15, 2), dtype) * (2 if dtype == "u1" else 30)
    scan = read_scan(save(tmp_path, slices(data, LossyImageCompression="01"), syntax=syntax))
    assert np.abs(scan.voxels[0].astype(int) - data).max() <= 2 and "lossy" in scan.notes[0]


@pytest.mark.parametrize("syntax", ["rle", "jpeg-lossless", "jpeg-ls", "htj2k"])
def test_compressed_signed_values(tmp_path, syntax):
    data = volume((17, 15, 2), np.int16) - 60
    assert_reads(save(tmp_path, slices(data, BitsStored=12, HighBit=11), syntax=SYNTAXES[syntax]), data)


def test_a_jpeg_stream_cut_short_inside_a_sound_file(tmp_path):
    save(tmp_path, images := slices(), syntax=uid.JPEGLosslessSV1)
    images[4].PixelData = encapsulate([next(generate_frames(images[4].PixelData))[:-20]])
    images[4].save_as(tmp_path / "4.dcm")
    assert "4.dcm: is truncated" in refused(tmp_path)


@pytest.mark.parametrize(("intercept", "dtype"), [(-1024, np.int16), (32700, np.float32), (0.5, np.float32)])
def test_whole_hounsfield_units_stay_16_bit(tmp_path, intercept, dtype):
    folder = save(tmp_path, slices(Modality="CT", RescaleIntercept=intercept))
    assert assert_reads(folder, volume() + float(intercept)).voxels.dtype == dtype


def test_a_header_longer_than_the_first_read(tmp_path):
    images = slices()
    for image in images:
        image.ReferencedImageSequence = [item(ImageComments="x" * 9000) for _ in range(5)]
        image["ReferencedImageSequence"].is_undefined_length = True
    assert_reads(save(tmp_path, images))


def test_headers_are_parsed_once_unless_a_file_changes(tmp_path, monkeypatch):
    source = find_sources(save(tmp_path, slices())).sources[0]
    with monkeypatch.context() as patch:
        patch.setattr(headers, "read_header", None)
        patch.setattr(child_process, "decompress", None)
        assert_reads(source)
    save(tmp_path, slices(RescaleSlope=2))
    assert_reads(source, volume() * 2)


@pytest.mark.parametrize("syntax", ["explicit", "deflated", "jpeg-ls"])
def test_check_whole(tmp_path, syntax):
    path = save(tmp_path, slices(), syntax=SYNTAXES[syntax]) / "0.dcm"
    check_whole(path)
    path.write_bytes(path.read_bytes()[:-20])
    assert "truncated" in refused(path, check_whole)


@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "u4", "i4"])
def test_number_types(tmp_path, dtype):
    data = volume((7, 5, 2), dtype) - (60 if dtype[0] == "i" else 0)
    assert_reads(save(tmp_path, slices(data)), data)


@pytest.mark.parametrize("syntax", ["explicit", "deflated", "rle"])
def test_pixel_data_too_large_to_load_with_its_header(tmp_path, syntax):
    data = volume((128, 128, 5))
    assert_reads(save(tmp_path, [enhanced(slices(data))], syntax=SYNTAXES[syntax]), data)
    (tmp_path / "0.dcm").write_bytes((tmp_path / "0.dcm").read_bytes()[:-500])
    assert "truncated" in refused(tmp_path)


def test_text_named_dcm_does_not_stop_the_series(tmp_path):
    (save(tmp_path, slices()) / "notes.dcm").write_text("hello")
    found = find_sources(tmp_path)
    assert "not a DICOM file" in found.refused[0][1]
    assert_reads(found.sources[0])


def test_big_endian_32_bit(tmp_path):
    assert_reads(save(tmp_path, slices(volume(dtype=np.uint32)), syntax=uid.ExplicitVRBigEndian))


@pytest.mark.parametrize("syntax", ["explicit", "big-endian"])
def test_bits_above_those_stored_are_ignored(tmp_path, syntax):
    data = volume(dtype=np.int16) - 60
    assert_reads(save(tmp_path, slices(data & 0xFFF, BitsStored=12, HighBit=11), syntax=SYNTAXES[syntax]), data)


def test_files_without_a_preamble(tmp_path):
    for number, image in enumerate(slices()):
        dcmwrite(tmp_path / f"1.2.{number}", image, implicit_vr=True, little_endian=True)
    assert_reads(tmp_path)


@pytest.mark.parametrize("multi_frame", [False, True])
def test_each_slice_has_its_own_scaling(tmp_path, multi_frame):
    images = slices()
    for index, image in enumerate(images):
        image.RescaleSlope = 1 + index / 2
    save(tmp_path, [enhanced(images[::-1])] if multi_frame else images)
    assert assert_reads(tmp_path, volume() * [1, 1.5, 2, 2.5, 3]).voxels.dtype == np.float32


def test_monochrome1_is_inverted_but_hounsfield_units_are_not(tmp_path):
    tags = {"PhotometricInterpretation": "MONOCHROME1", "BitsStored": 12, "HighBit": 11}
    assert_reads(save(tmp_path / "mr", slices(4095 - volume(), **tags)))
    assert_reads(save(tmp_path / "ct", slices(Modality="CT", RescaleIntercept=-1024, **tags)), volume() - 1024.0)


def test_gantry_tilt_keeps_true_positions(tmp_path):
    tilted = AXIAL.copy()
    tilted[1, 2] = 1.2
    assert "sheared" in assert_reads(save(tmp_path, slices(affine=tilted)), affine=tilted).notes[0]


def test_rounded_headers_give_a_square_grid(tmp_path):
    images = slices(affine=random_affine(3))
    for image in images:
        image.ImagePositionPatient = [round(value, 2) for value in image.ImagePositionPatient]
        image.ImageOrientationPatient = [round(value, 4) for value in image.ImageOrientationPatient]
    scan = read_scan(save(tmp_path, images))
    assert np.allclose(scan.affine, random_affine(3), atol=0.01) and not scan.notes


def test_strays_are_skipped_and_named(tmp_path):
    folder = save(tmp_path / "a" / "b", slices())
    save(folder, slices(volume((4, 4, 1)), series=2, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]), "loc")
    save(folder, slices(volume((4, 4, 3)), series=3, SeriesDescription="AAHead_Scout"), "scout{}")
    save(folder, slices(volume((4, 4, 1)), SAGITTAL, InstanceNumber=99), "reference")
    save(folder, [item(SOPClassUID=uid.BasicTextSRStorage, SOPInstanceUID="1.2", Modality="SR")], "report.dcm")
    save(folder, [item(SOPClassUID=uid.SecondaryCaptureImageStorage, SOPInstanceUID="1.3", Rows=2)], "dose.dcm")
    save(tmp_path, [item(SOPClassUID=uid.MediaStorageDirectoryStorage, SOPInstanceUID="1.4")], "DICOMDIR")
    shutil.copy(folder / "2.dcm", folder / "2 (copy).dcm")
    (folder / "backup").mkdir()
    shutil.copy(folder / "3.dcm", folder / "backup")
    (folder / "notes.txt").write_text("hello")
    (folder / "preview.jpg").write_bytes(b"")
    found = find_sources(tmp_path)
    assert [str(source.name) for source in found.sources] == ["a/b"] and not found.refused
    reasons = {path.name: reason for path, reason in found.skipped}
    expected = {"loc": "localizer", "reference": "another plane", "report.dcm": "SR", "dose.dcm": "capture"}
    expected |= {"DICOMDIR": "DICOMDIR", "2 (copy).dcm": "copy", "3.dcm": "copy", "notes.txt": "not an image"}
    expected |= {"preview.jpg": "picture", **{f"scout{index}": "localizer" for index in range(3)}}
    assert reasons.keys() == expected.keys() and all(expected[name] in reasons[name] for name in expected)
    assert_reads(found.sources[0])


@pytest.mark.parametrize(
    ("first", "second", "names"),
    [
        ({"series": 4}, {"series": 12}, ["_series4", "_series12"]),
        ({"EchoNumbers": 1}, {"EchoNumbers": 2}, ["_echo1", "_echo2"]),
        ({"EchoTime": 4.6}, {"EchoTime": 11}, ["_echo1", "_echo2"]),
        ({"ImageType": ["DERIVED", "F"]}, {"ImageType": ["DERIVED", "W"]}, ["_type1", "_type2"]),
        ({"TemporalPositionIdentifier": 1}, {"TemporalPositionIdentifier": 2}, ["_phase1", "_phase2"]),
        ({"AcquisitionNumber": 1}, {"AcquisitionNumber": 2}, ["_acquisition1", "_acquisition2"]),
        ({"SeriesNumber": None}, {"series": 2, "SeriesNumber": None}, ["_series1", "_series2"]),
    ],
)
def test_each_series_echo_and_phase_is_a_case(tmp_path, first, second, names):
    save(tmp_path, slices(**first) + slices(volume(seed=1), **second))
    found = cases(tmp_path)
    assert sorted(found) == sorted(names)
    for seed, name in enumerate(names):
        assert_reads(found[name], volume(seed=seed))
    assert "2 cases" in refused(tmp_path)


def test_phases_known_only_by_their_numbering(tmp_path):
    images = slices() + slices(volume(seed=1))
    for number, image in enumerate(images):
        image.InstanceNumber, image.TriggerTime = number, 10 * number
    assert_reads(cases(save(tmp_path, images))["_phase2"], volume(seed=1))


def test_echoes_within_one_multi_frame_file(tmp_path):
    pairs = zip(slices(EchoTime=2), slices(volume(seed=1), EchoTime=4), strict=True)
    found = cases(save(tmp_path, [enhanced([image for pair in pairs for image in pair])]))
    assert_reads(found["_echo1"])
    assert_reads(found["_echo2"], volume(seed=1))


def test_a_copied_multi_frame_file_is_dropped(tmp_path):
    save(tmp_path, [enhanced(slices()), enhanced(slices())])
    assert_reads(tmp_path)


def test_two_planes_under_one_uid(tmp_path):
    found = cases(save(tmp_path, slices() + slices(affine=SAGITTAL)))
    assert_reads(found["_stack1"], affine=SAGITTAL)
    assert_reads(found["_stack2"])


def test_a_series_spread_over_folders_is_joined_but_repeats_are_not(tmp_path):
    for index, image in enumerate(slices()):
        save(tmp_path / "spread" / str(index % 2) / str(index % 3), [image], f"{index}.dcm")
    assert_reads(tmp_path / "spread")
    for name in "ab":
        save(tmp_path / "twice" / name, slices())
    assert list(cases(tmp_path / "twice")) == ["a", "b"]


def test_interleaved_halves_of_a_series_are_joined(tmp_path):
    save(tmp_path / "odd", slices()[1::2])
    save(tmp_path / "even", slices()[::2])
    assert_reads(tmp_path)


def test_one_slice(tmp_path):
    scan = read_scan(save(tmp_path, slices(SpacingBetweenSlices=4)) / "0.dcm")
    assert np.allclose(scan.affine, AXIAL) and str(scan.source.name) == "0" and "single slice" in scan.notes[0]


@pytest.mark.parametrize(
    ("tags", "words"),
    [
        (None, ["missing", "1.dcm and 3.dcm"]),
        ({"ImagePositionPatient": None}, ["2.dcm", "ImagePositionPatient"]),
        ({"ImageOrientationPatient": [0] * 6}, ["2.dcm", "ImageOrientationPatient"]),
        ({"PixelSpacing": [0, 0]}, ["2.dcm", "PixelSpacing"]),
        ({"ImagePositionPatient": [-20, -30, -1]}, ["uneven", "2.dcm"]),
        ({"ImagePositionPatient": [-23, -30, -2]}, ["2.dcm", "3 mm off"]),
        ({"ImagePositionPatient": [-20, -30, -6]}, ["1.dcm and 2.dcm", "one position"]),
        ({"ImageType": ["ORIGINAL", "MOSAIC"]}, ["mosaic", "dcm2niix"]),
        ({"SamplesPerPixel": 3}, ["colour"]),
        ({"NumberOfFrames": 2}, ["position tags"]),
        ({"Rows": 65535, "Columns": 65535}, ["2.dcm", "limit"]),
        ({"PixelData": volume((9, 6)).tobytes()}, ["2.dcm", "more pixel data"]),
    ],
)
def test_refusals_say_where(tmp_path, tags, words):
    images = slices()
    images[2].update(tags or {})
    save(tmp_path / "series", images)
    if tags is None:
        (tmp_path / "series" / "2.dcm").unlink()
    message = refused(tmp_path / "series")
    assert all(word in message for word in words) and "secret" not in message.lower()


@pytest.mark.parametrize("syntax", ["explicit", "rle"])
def test_a_last_slice_cut_anywhere_refuses_the_series(tmp_path, syntax):
    last = save(tmp_path, slices(volume((7, 6, 2))), syntax=SYNTAXES[syntax]) / "1.dcm"
    content = last.read_bytes()
    for length in range(0, len(content) - 8, 7):
        last.write_bytes(content[:length])
        assert "1.dcm" in refused(tmp_path)


def test_a_damaged_series_leaves_its_neighbour_alone(tmp_path):
    save(tmp_path, slices() + slices(series=2))
    content = (tmp_path / "9.dcm").read_bytes()
    (tmp_path / "9.dcm").write_bytes(content[: content.index(b"1.2.4")])
    found = find_sources(tmp_path)
    assert [path.name for path, _ in found.refused] == ["9.dcm"] and len(found.sources) == 1
    assert_reads(found.sources[0])


KILLED_WHILE_DECODING = """
import os, sys
from medunet_monai.io import child_process, read
decompress = child_process.decompress
child_process.decompress = lambda *arguments: os._exit(decompress(*arguments).size)
read.read_scan(sys.argv[1])
"""


def test_a_kill_while_decoding_leaves_no_pixels_behind(tmp_path):
    series = save(tmp_path / "series", slices(), syntax=uid.JPEGLosslessSV1)
    before = set(tmp_path.rglob("*"))
    environment = os.environ | dict.fromkeys(("TMPDIR", "TEMP", "HOME"), str(tmp_path))
    assert subprocess.run([sys.executable, "-c", KILLED_WHILE_DECODING, series], env=environment).returncode == 42
    assert set(tmp_path.rglob("*")) == before
