"""Full disks, kills and the like, singly and in random sequences."""

import errno
import os
import random
import shutil
from contextlib import contextmanager, suppress
from itertools import count

import pytest

from medunet_monai.errors import InputError, OutputError
from medunet_monai.prediction import saving
from tests.prediction.sites import counts, edit, erase_one_column, labels_in


class Killed(BaseException):
    pass


@contextmanager
def failing(after, error):
    """From the given change to the disk on, every one fails. So, as after a real kill, nothing gets cleaned up."""
    changes, reached = count(), []
    names = ("replace", "mkdir", "fsync", "unlink", "rmdir") if isinstance(error, Killed) else ("mkdir", "fsync")

    def failing_version(function):
        def call(*arguments, **options):
            if next(changes) >= after:
                reached.append(True)
                raise error
            return function(*arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch, suppress(Killed, OutputError):
        for name in names:
            patch.setattr(os, name, failing_version(getattr(os, name)))
        yield reached


def full_disk():
    return OSError(errno.ENOSPC, "No space left on device")


def label_maps(site):
    return {content for name, content in site.contents("*_seg*.nii.gz").items() if not name.startswith(".")}


@pytest.mark.parametrize("error", [Killed(), full_disk()])
def test_at_whatever_step_a_rerun_dies_an_edit_after_it_is_the_result(site, error):
    site.output = site.input
    site.add("scan.nii")
    site.run()
    start = site.contents()
    for step in count():
        shutil.rmtree(site.output)
        site.output.mkdir()
        for name, content in start.items():
            (site.output / name).write_bytes(content)
        with failing(step, error) as reached:
            site.run(version="2")
        if not reached:
            break
        assert start["scan_seg.nii.gz"] in label_maps(site)
        if not (site.output / "scan_seg.nii.gz").exists():
            continue
        corrected = edit(site.output / "scan_seg.nii.gz", erase_one_column)
        (case,) = site.run(version="2").cases
        assert (labels_in(case.result.files["labels"]) == corrected).all(), step
        assert site.table("origin") == [("corrected",)]
        assert not site.files(".*")
    assert step > 10


def test_a_full_disk_fails_the_case_and_names_its_file(site, monkeypatch):
    site.add("scan.nii")
    site.run()
    before = site.contents()
    with failing(3, full_disk()):
        result = site.run(version="2")
    assert result.cases[0].action == "not written"
    assert "No space left" in result.failures[0]
    assert ".staging" not in result.failures[0]
    assert site.contents() == before


def test_a_memory_cap_refuses_one_case(site, monkeypatch):
    site.add("large.nii"), site.add("small.nii", size=2)
    measure = saving.measure_labels

    def measure_little(scan, labels, *arguments, **options):
        if labels.sum() > 20:
            raise MemoryError
        return measure(scan, labels, *arguments, **options)

    monkeypatch.setattr(saving, "measure_labels", measure_little)
    result = site.run()
    assert (result.done, "large.nii: it does not fit in memory" in result.failures[0]) == (1, True)


def test_renaming_the_output_folder_ends_the_run(site):
    site.add("a.nii"), site.add("b.nii", size=5)
    moved, calls = site.output.with_name("moved"), count()
    with pytest.raises(OutputError, match="was moved, renamed or deleted"):
        site.run(meanwhile=lambda: next(calls) == 1 and site.output.rename(moved))
    assert not site.output.exists()
    assert counts(site.run(output_dir=moved)) == (1, 1)


def test_a_table_that_excel_holds_is_written_beside_it_until_it_is_free(site, monkeypatch):
    site.run(site.add("a.nii"))
    replace = os.replace

    def as_windows_does(source, target):
        if target.name == "volumes.csv":
            raise PermissionError(errno.EACCES, "Access is denied")
        replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", as_windows_does)
        result = site.run(site.add("b.nii", size=5))
    assert (result.failures, len(site.table(name="volumes_2.csv"))) == ([], 2)
    assert "See volumes_2.csv" in result.notices[0]
    site.run()
    assert (site.files("*.csv"), len(site.table())) == (["volumes.csv"], 2)


def test_1100_nested_folders(site):
    deep = "/".join("d" * 1100)
    try:
        site.add(f"{deep}/scan.nii")
        assert counts(site.run()) == (1, 0)
        assert counts(site.run()) == (0, 1)
    finally:  # pytest's own clean-up recurses
        for root in (site.input, site.output):
            for depth in range(1000, 0, -200):
                with suppress(OSError):
                    shutil.rmtree(root.joinpath(*"d" * depth))


@pytest.mark.parametrize("seed", range(8))
def test_no_finished_label_map_is_ever_lost(site, seed):
    chance = random.Random(seed)
    site.output = site.input if seed % 3 == 0 else site.output
    finished, names = set(), ["a.nii", "b.nii", "sub/a.nii"]
    site.add(names[0])

    def predict():
        present = [site.input / name for name in names if (site.input / name).exists()]
        settings = {"weights": chance.choice("aab"), "version": chance.choice("112"), "refuses": chance.random() < 0.1}
        with suppress(InputError):
            site.run(chance.choice([site.input, *present]), **settings)

    def any_file(pattern):
        visible = [site.output / name for name in site.files(pattern) if "/." not in f"/{name}"]
        return chance.sample(visible, min(1, len(visible)))

    for _ in range(22):
        step = chance.choice(
            ["predict"] * 3 + ["arrive", "arrive", "edit", "edit", "kill", "kill", "disk", "input", "record"]
        )
        if step == "predict":
            predict()
        elif step == "arrive":
            site.add(chance.choice(names), chance.randint(3, 6))
        elif step in ("kill", "disk"):
            with failing(chance.randrange(45), Killed() if step == "kill" else full_disk()):
                predict()
        elif step == "input":
            (site.input / names[0]).write_bytes(b"briefly unreadable")
        elif step == "record":
            for path in any_file("*_record.json"):
                path.write_text(path.read_text()[:50])
        else:
            for path in any_file("*_seg.nii.gz"):
                finished.discard(path.read_bytes())  # the person's own doing
                edit(path, lambda labels: labels.__setitem__((chance.randrange(14), 8, 3), 1))
        present = {content for name, content in site.contents("*_seg*.nii.gz").items() if "/." not in f"/{name}"}
        assert finished <= present, step
        finished = present

    site.add(names[0])
    result = site.run()
    assert not result.failures
    assert len(result.cases) == sum((site.input / name).exists() for name in names)
    for labels, size in site.table("labels", "organ"):
        if labels:
            assert labels_in(site.output / labels).sum() * 0.01 == pytest.approx(float(size))
    assert counts(site.run()) == (0, len(result.cases))
