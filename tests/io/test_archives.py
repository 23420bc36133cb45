import tempfile
import zipfile

import pytest

from medunet_monai.io import archives
from medunet_monai.io.dicom import headers
from medunet_monai.io.dicom.facts import read_tags
from medunet_monai.io.discovery import find_sources
from medunet_monai.io.identity import change_stamp, content_digest
from tests.io.files import SYNTAXES, assert_reads, refused, save, slices, volume


def zipped(path, folder, prefix="DICOM/", method=zipfile.ZIP_DEFLATED, **more):
    path.parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in {**{prefix + file.name: file.read_bytes() for file in folder.iterdir()}, **more}.items():
            archive.writestr(name, content)
    return path


@pytest.fixture
def series(tmp_path):
    return save(tmp_path / "series", slices())


@pytest.mark.parametrize("syntax", ["explicit", "deflated", "jpeg-lossless"])
def test_a_zipped_study_is_read_without_writing_anything(tmp_path, monkeypatch, syntax):
    series = save(tmp_path / "series", slices(), syntax=SYNTAXES[syntax])
    strays = {"viewer.exe": "MZ", "__MACOSX/DICOM/._0.dcm": "x", "a.nii": "x"}
    archive = zipped(tmp_path / "in" / "export.ZIP", series, **strays)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "no such folder"))
    found = find_sources(archive.parent)
    (source,) = found.sources
    assert (str(source.name), source.archive, found.refused) == ("export/DICOM", archive, [])
    assert [path.name for path, _ in found.skipped] == ["a.nii", "viewer.exe"]
    for given in (source, archive, archive / "DICOM"):
        assert_reads(given)
    assert content_digest(source) == content_digest(find_sources(series).sources[0])
    assert read_tags(source, ["Modality"]) == {"Modality": "MR"} and headers.read_dataset(source.files[0]).Rows == 6
    assert list(archive.parent.iterdir()) == [archive]


@pytest.mark.parametrize(("prefix", "name"), [("", "a"), ("../../up/", "up"), ("/abs/", "abs"), ("C:\\x\\", "C_/x")])
def test_names_stay_inside_the_output_folder(tmp_path, series, prefix, name):
    assert str(find_sources(zipped(tmp_path / "a.zip", series, prefix)).sources[0].name) == name


def test_a_replaced_zip_is_noticed(tmp_path, series):
    (source,) = find_sources(zipped(tmp_path / "a.zip", series)).sources
    stamp = change_stamp(source)
    zipped(tmp_path / "a.zip", save(series, slices(volume(seed=1))))
    assert change_stamp(source) != stamp
    assert_reads(source, volume(seed=1))


def test_damage_is_refused(tmp_path):
    data = volume((160, 160, 2))  # larger than what a search reads of a file
    path = zipped(tmp_path / "a.zip", save(tmp_path / "series", slices(data)), method=zipfile.ZIP_STORED)
    content = path.read_bytes()
    path.write_bytes(content.replace(data[:, -1, 1].tobytes(), bytes(320)))
    assert "1.dcm: is damaged" in refused(path)
    path.write_bytes(content[:-100])
    assert "not a zip file" in refused(path)


def test_what_cannot_be_read_in_place(tmp_path, series):
    assert "Unpack it" in refused(zipped(tmp_path / "a.zip", series, method=zipfile.ZIP_BZIP2))
    content = bytearray(zipped(tmp_path / "b.zip", series).read_bytes())
    content[content.index(b"PK\x01\x02") + 8] |= 1
    (tmp_path / "b.zip").write_bytes(content)
    assert "password" in refused(tmp_path / "b.zip")
    (tmp_path / "empty").mkdir()
    assert "without DICOM" in refused(zipped(tmp_path / "c.zip", tmp_path / "empty", **{"a.txt": "x"}))


@pytest.mark.parametrize(
    ("module", "limit", "words"),
    [
        (archives, "MAX_MEMBERS", "limit"),
        (archives, "MAX_MEMBER_BYTES", "limit"),
        (headers, "_MAX_SPARE_BYTES", "far larger"),
    ],
)
def test_limits(tmp_path, series, monkeypatch, module, limit, words):
    monkeypatch.setattr(module, limit, 4)
    (series / "0.dcm").write_bytes((series / "0.dcm").read_bytes() + bytes(1000))
    assert words in refused(zipped(tmp_path / "a.zip", series))
