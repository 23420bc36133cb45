import os
import sys
from pathlib import Path

import pytest

from medunet_monai.errors import OutputError
from medunet_monai.io import atomic
from medunet_monai.io.atomic import atomic_path, remove_partials, write_text


def test_two_writers_of_one_file_do_not_mix(tmp_path):
    path = tmp_path / ("é" * 120 + ".nii.gz")
    with atomic_path(path) as first:
        first.write_text("first")
        write_text(path, "second")
        assert (path.read_text(), first.suffixes[-2:]) == ("second", [".nii", ".gz"])
    assert path.read_text() == "first" and list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(sys.platform == "win32", reason="folders cannot be synced there")
def test_the_file_and_each_new_name_reach_the_disk(tmp_path, monkeypatch):
    synced, path = [], tmp_path / "a" / "b" / "c.txt"
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append((os.fstat(descriptor).st_ino, path.exists())))
    write_text(path, "x")
    order = [(tmp_path, False), (tmp_path / "a", False), (path, False), (path.parent, True)]
    assert synced == [(place.stat().st_ino, exists) for place, exists in order]


@pytest.mark.parametrize("refusals", [2, 3])
def test_a_file_held_open_is_waited_for_and_then_left_alone(tmp_path, monkeypatch, refusals):
    path, replace, held = tmp_path / "table.csv", Path.replace, [True] * refusals
    path.write_text("old")

    def as_on_windows(source, target):
        if held and held.pop():
            raise PermissionError(13, "Access is denied")
        replace(source, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    monkeypatch.setattr(atomic, "_WAITS_FOR_READERS", (0, 0))
    if refusals == 2:
        write_text(path, "new")
    else:
        with pytest.raises(OutputError, match="Close it"):
            write_text(path, "new")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["new" if refusals == 2 else "old"]


def test_remove_partials(tmp_path):
    for name in (".partial-0a1b2c3d-a.txt", ".partial-a.txt", "a.txt"):
        (tmp_path / name).touch()
    remove_partials(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["a.txt"]
