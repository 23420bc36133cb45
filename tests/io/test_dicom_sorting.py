"""Series as hospitals export them: with several kinds of image, in blocks, with odd UIDs, or with a broken file."""

import struct

import numpy as np
import pytest
from pydicom import uid

from medunet_monai.io.discovery import find_sources
from medunet_monai.io.read import read_scan
from tests.io.files import AXIAL, assert_reads, cases, refused, save, shifted, slices, volume

DIXON = ("water", "fat", "in_phase", "opposed_phase")


def numbered(images):
    for number, image in enumerate(images, 1):
        image.InstanceNumber, image.SOPInstanceUID = number, f"1.9.{number}"
    return images


@pytest.mark.parametrize(
    "words",
    [("W", "F", "IP", "OP"), ("WATER", "FAT", "IN_PHASE", "OUT_PHASE"), ("WATER", "FAT", "IN_PHASE", "OPP_PHASE")],
)
@pytest.mark.parametrize("one_series", [True, False])
def test_dixon_images_are_named(tmp_path, words, one_series):
    for seed, word in enumerate(words):
        tags = {"ImageType": ["DERIVED", "PRIMARY", "DIXON", word], "EchoTime": 4 - seed}
        save(tmp_path, slices(volume(seed=seed), series=1 if one_series else seed + 1, **tags), f"{word}{{}}")
    found = cases(tmp_path)
    for seed, kind in enumerate(DIXON):
        source = found[f"_{kind}" if one_series else f"_series{seed + 1}_{kind}"]
        assert source.series.kind == kind
        assert_reads(source, volume(seed=seed))


def standard_b(image, b):
    image.DiffusionBValue = b


def siemens_b(image, b):
    image.private_block(0x19, "SOMEONE ELSE", create=True).add_new(0x0C, "IS", 7)
    image.private_block(0x19, "SIEMENS MR HEADER", create=True).add_new(0x0C, "IS", b)


def siemens_b_without_creator(image, b):
    image.Manufacturer = "Siemens Healthineers"
    image.add_new(0x0019100C, "UN", f"{b:<4}".encode())


def siemens_b_in_name(image, b):
    image.SequenceName = f"*ep_b{b}t"


def ge_b(image, b):
    image.private_block(0x43, "GEMS_PARM_01", create=True).add_new(0x39, "IS", [10**9 + b, 8, 0, 0])


def philips_b(image, b):
    image.private_block(0x2001, "Philips Imaging DD 001", create=True).add_new(0x03, "UN", struct.pack("<f", b))


@pytest.mark.parametrize(
    "state", [standard_b, siemens_b, siemens_b_without_creator, siemens_b_in_name, ge_b, philips_b]
)
@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
def test_b_values_are_named(tmp_path, state, syntax):
    images = []
    for b in (800, 0, 50):
        images += slices(volume(seed=b))
        for image in images[-5:]:
            state(image, b)
    found = cases(save(tmp_path, images, syntax=syntax))
    assert {name: source.series.kind for name, source in found.items()} == {"_b0": "b0", "_b50": "b50", "_b800": "b800"}
    assert_reads(found["_b800"], volume(seed=800))


@pytest.mark.parametrize("offset", [0, 0.002, 0.3, 0.5])
@pytest.mark.parametrize(
    ("tags", "word"),
    [
        (lambda n: {"EchoNumbers": n}, "echo"),
        (lambda n: {"EchoTime": 2.3 * n}, "echo"),
        (lambda n: {"TemporalPositionIdentifier": n}, "phase"),
        (lambda n: {"TriggerTime": 9000 * n}, "phase"),
        (lambda n: {"AcquisitionNumber": n, "AcquisitionTime": f"120{n}00"}, "phase"),
    ],
)
def test_passes_at_nearby_positions_are_never_interleaved(tmp_path, tags, word, offset):
    moved = shifted(AXIAL, 0, 0, offset)
    images = slices(SliceThickness=4, **tags(1)) + slices(volume(seed=1), moved, SliceThickness=4, **tags(2))
    found = cases(save(tmp_path, images))
    assert_reads(found[f"_{word}1"])
    assert_reads(found[f"_{word}2"], volume(seed=1), moved)


def test_untagged_passes_a_hair_apart(tmp_path):
    moved = shifted(AXIAL, 0, 0, 0.003)
    assert_reads(
        cases(save(tmp_path, numbered(slices() + slices(volume(seed=1), moved))))["_phase2"], volume(seed=1), moved
    )


@pytest.mark.parametrize("missing", [None, 1, 4, 8])
def test_odd_and_even_slices_from_two_breath_holds_are_one_volume(tmp_path, missing):
    data = volume((7, 6, 10))
    images = slices(data, SliceThickness=3.5)
    for index, image in enumerate(images):
        image.AcquisitionNumber, image.EchoTime = index % 2 + 1, 90 + index % 2 / 5
    save(tmp_path, [image for index, image in enumerate(images) if index != missing])
    if missing is None:
        assert_reads(tmp_path, data)
    else:
        assert "missing" in refused(tmp_path)


def test_a_small_seam_is_read_with_a_note(tmp_path):
    data = volume((7, 6, 10))
    scan = read_scan(save(tmp_path, slices(data[..., :5]) + slices(data[..., 5:], shifted(AXIAL, 0, 0, 5.08))))
    assert np.array_equal(scan.voxels[0], data) and "0.14 mm off" in scan.notes[0]


@pytest.mark.parametrize("tagged", [True, False])
@pytest.mark.parametrize("start", [(0, 0, 8.4), (0, 0, 6.6), (0, 0, 6), (3, 0, 8), (0, 0, 10.5)], ids=str)
def test_each_block_is_a_case_at_its_true_position(tmp_path, start, tagged):
    first, second, moved = volume((7, 6, 8)), volume(seed=1), shifted(AXIAL, *start)
    images = slices(first, AcquisitionNumber=1) + slices(second, moved, AcquisitionNumber=1 + tagged)
    found = cases(save(tmp_path, numbered(images)))
    assert len(found) == 2
    assert_reads(found["_block1"], first)
    assert_reads(found["_block2"], second, moved)


@pytest.mark.parametrize("seed", range(12))
def test_missing_slices_are_never_taken_for_a_seam(tmp_path, seed):
    rng, images = np.random.default_rng(seed), slices(volume((4, 4, 12)), SliceThickness=4)
    for index, image in enumerate(images):
        image.AcquisitionNumber, image.AcquisitionTime = index // (2 + seed % 5), f"1200{index // (1 + seed % 2):02}"
    gone = rng.choice(range(1, 11), 1 + seed % 3, replace=False)
    found = find_sources(save(tmp_path, [image for index, image in enumerate(images) if index not in gone]))
    assert not found.sources and "missing" in found.refused[0][1]


def with_own_uids(images, *keywords):
    for index, image in enumerate(images):
        image.update(dict.fromkeys(("SeriesInstanceUID", *keywords), f"1.{image.SeriesNumber}.{index}"))
    return images


@pytest.mark.parametrize("more", [(), ("StudyInstanceUID", "FrameOfReferenceUID")])
def test_a_series_uid_on_each_slice(tmp_path, more):
    images = with_own_uids(slices(), *more)
    assert_reads(save(tmp_path / "flat", images))
    for index, image in enumerate(images):
        save(tmp_path / "apart" / str(index), [image])
    assert_reads(tmp_path / "apart")
    (tmp_path / "flat" / "2.dcm").unlink()
    assert "missing" in refused(tmp_path / "flat")


@pytest.mark.parametrize("index", [2, 4])
def test_one_slice_under_another_uid(tmp_path, index):
    images = slices()
    images[index].SeriesInstanceUID = "1.8"
    assert_reads(save(tmp_path, images))


def test_two_such_series_in_one_folder(tmp_path):
    found = cases(save(tmp_path, with_own_uids(slices()) + with_own_uids(slices(volume(seed=1), series=2))))
    assert_reads(found["_series2"], volume(seed=1))


def test_single_slices_of_different_patients_stay_apart(tmp_path):
    images = with_own_uids(slices())
    for index, image in enumerate(images):
        image.PatientID = str(index)
    assert len(find_sources(save(tmp_path, images)).sources) == 5


def dangle(path):
    path.unlink()
    path.symlink_to("gone")


DAMAGES = {
    "empty": lambda path: path.write_bytes(b""),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "noise": lambda path: path.write_bytes(np.random.default_rng(0).bytes(900)),
    "error page": lambda path: path.write_text("<html>503</html>"),
    "cut early": lambda path: path.write_bytes(path.read_bytes()[:200]),
    "cut after its UID": lambda path: path.write_bytes(path.read_bytes()[:-190]),
    "dangling": dangle,
}


@pytest.mark.filterwarnings("ignore::UserWarning:pydicom")
@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize(("name", "end"), [("IM{}", 0), ("{}.dcm", 4)])
@pytest.mark.parametrize("own_uids", [False, True])
def test_an_unreadable_end_slice_refuses_its_series_alone(tmp_path, damage, name, end, own_uids):
    save(tmp_path, with_own_uids(slices()) if own_uids else slices(), f"a{name}")
    save(tmp_path, slices(series=2), f"b{name}")
    (tmp_path / "README").write_text("hello")
    DAMAGES[damage](victim := tmp_path / f"a{name}".format(end))
    found = find_sources(tmp_path)
    assert [source.series.number for source in found.sources] == [2]
    assert [path for path, _ in found.refused] == [victim] and "not read without it" in found.refused[0][1]


@pytest.mark.parametrize(("victim", "left"), [(4, [2]), (8, [])])
def test_an_unreadable_file_among_shuffled_series(tmp_path, victim, left):
    save(tmp_path, [image for pair in zip(slices(), slices(series=2), strict=True) for image in pair])
    (tmp_path / f"{victim}.dcm").write_bytes(b"")
    assert [source.series.number for source in find_sources(tmp_path).sources] == left


def test_an_unreadable_end_slice_in_a_folder_of_its_own(tmp_path):
    for index, image in enumerate(slices()):
        save(tmp_path / str(index), [image])
    (tmp_path / "4" / "0.dcm").write_bytes(b"")
    assert not find_sources(tmp_path).sources


def test_an_end_slice_with_a_damaged_size_is_no_stray(tmp_path):
    images = slices()
    images[4].Rows = 60
    assert "4.dcm" in refused(save(tmp_path, images))


@pytest.mark.parametrize("padding", [bytes(2), bytes(64), bytes(2048), b" " * 128, b"junk.."], ids=len)
def test_padded_pixel_data(tmp_path, padding):
    images = slices(data := volume((32, 32, 2)))
    for image in images:
        image.PixelData += padding
    assert_reads(save(tmp_path, images), data)


def test_a_wrong_width_is_not_taken_for_padding(tmp_path):
    data = np.pad(np.tile(volume((32, 1, 2)), (1, 24, 1)), ((0, 0), (4, 4), (0, 0)))
    assert "more pixel data" in refused(save(tmp_path, slices(data, Columns=30)))
