import cProfile
import os
import pstats
import sys
from pathlib import Path

import pytest

from medunet_monai.io.atomic import write_text
from medunet_monai.io.discovery import find_sources, image_stem, is_junk
from tests.io.files import assert_reads, refused, save, slices


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def names(found):
    return [str(source.name) for source in found.sources]


def test_names_mirror_folders_and_junk_is_silent(tmp_path):
    touch(tmp_path, "z.png", "a/b/scan.v2.NII.GZ", "a/pair.HDR", "a/pair.IMG", "a/x.nii", "a/x.nii.gz", "all.7z")
    touch(tmp_path, ".DS_Store", "a/._x.nii", "Thumbs.db", "__MACOSX/a/x.nii", ".partial-x_seg.nii.gz", ".git/a.png")
    found = find_sources(tmp_path)
    assert names(found) == ["a/b/scan.v2", "a/pair", "a/x", "a/x", "z"]
    assert found.skipped == [(tmp_path / "all.7z", "an archive, to be unpacked first")] and not found.refused
    assert names(find_sources(tmp_path / "a/b/scan.v2.NII.GZ")) == ["scan.v2"]


def test_a_series_in_the_current_folder_takes_its_name(tmp_path, monkeypatch):
    monkeypatch.chdir(save(tmp_path / "liver.v1", slices()))
    assert names(find_sources(Path())) == ["liver.v1"]


def test_exclude(tmp_path):
    touch(tmp_path, "a.nii", "a_seg.nii", "out/b.nii")
    found = find_sources(tmp_path, exclude=lambda path: path.name in ("out", "a_seg.nii"))
    assert names(found) == ["a"] and not found.skipped


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs links and FIFOs")
def test_links_and_special_files(tmp_path):
    root = tmp_path / "root"
    touch(tmp_path, "root/real/a.nii", "elsewhere/b.nii", "outside.nii")
    links = {"alias": "real", "real/loop": "..", "up": "..", "self": "self", "more": "../elsewhere", "gone.nii": "no"}
    for name, target in links.items():
        (root / name).symlink_to(target)
    os.mkfifo(root / "pipe.nii")
    found = find_sources(root)
    assert names(found) == ["more/b", "real/a"]
    assert [path.name for path, _ in found.skipped] == ["alias", "pipe.nii", "loop", "self", "up"]
    assert [path.name for path, _ in found.refused] == ["gone.nii"]


def test_an_unreadable_folder_is_refused_and_the_rest_found(tmp_path, monkeypatch):
    touch(tmp_path, "locked/a.nii", "open/b.nii")
    iterdir = Path.iterdir

    def guarded(path):
        if path.name == "locked":
            raise PermissionError(13, "Permission denied")
        return iterdir(path)

    monkeypatch.setattr(Path, "iterdir", guarded)
    found = find_sources(tmp_path)
    assert names(found) == ["open/b"] and "Permission denied" in found.refused[0][1]


@pytest.mark.parametrize(
    ("name", "cause"),
    [("a.hdr", "half"), ("a.img", "half"), ("a.mgz", "not read"), ("a.txt", "not an image"), ("a\nb.dcm", "damaged")],
)
def test_files_that_form_no_case(tmp_path, name, cause):
    touch(tmp_path, name)
    assert cause in refused(tmp_path / name)


def test_missing_and_empty(tmp_path):
    assert "No such file" in refused(tmp_path / "nothing", find_sources)
    assert "it is empty" in refused(tmp_path)


def test_name_helpers():
    assert [image_stem(Path(name)) for name in ("a.b.NII.gz", "a.tiff", "a.json")] == ["a.b", "a", None]
    assert is_junk(Path("x/__MACOSX/a.png")) and is_junk(Path("x/._a.png")) and not is_junk(Path(".cache/a.png"))


@pytest.mark.skipif(sys.platform != "linux", reason="needs paths of over 2,000 characters")
def test_1100_nested_folders(tmp_path):
    folders = [tmp_path.joinpath(*["d"] * depth) for depth in range(1, 1101)]
    try:
        write_text(folders[-1] / "note.txt", "hello")
        save(folders[-1], slices())
        (source,) = find_sources(tmp_path).sources
        assert len(source.name.parts) == 1100
        assert_reads(source)
    finally:  # shutil.rmtree would overflow the stack
        for file in folders[-1].iterdir():
            file.unlink()
        for folder in reversed(folders):
            folder.rmdir()


@pytest.mark.parametrize("apart", [False, True])
def test_work_grows_linearly_with_the_number_of_series(tmp_path, apart):
    content = (save(tmp_path, slices(SeriesInstanceUID="1.77777")[:1]) / "0.dcm").read_bytes()
    calls = {}
    for count in (20, 200):
        for index in range(count):
            path = tmp_path / str(count) / (str(index) if apart else "") / f"{index}.dcm"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.replace(b"77777", b"%d" % (10000 + index)))
        with cProfile.Profile() as profile:
            assert len(find_sources(tmp_path / str(count)).sources) == count
        calls[count] = pstats.Stats(profile).total_calls
    assert calls[200] < 11 * calls[20]
