import csv
import os
import shutil
import threading
import time
import zipfile
from itertools import pairwise

import numpy as np
import pytest
from pydicom import dcmread, uid

from medunet_monai.errors import OutputError
from medunet_monai.io.read import read_scan
from medunet_monai.io.write import write_scan
from medunet_monai.prediction.predictor import Predictor
from medunet_monai.service import outbox, spool, worker
from tests.io.files import save
from tests.service.peers import associate, images_held, send, source_images, until
from tests.service.series import series, uids


def rows(out):
    with (out / "volumes.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def deliver(node, images, out):
    """Send images, and wait until the node is through with them."""
    assert send(node.port, images) == [0] * len(images)
    settle(out)


def settle(out):
    until(lambda: not any(any((out / ".node" / name).iterdir()) for name in ("waiting", "working", "outbox")))


def test_a_series_gets_its_results_and_its_images_go(node, archive, out, caplog):
    images = series(IssuerOfPatientID="WARD")
    with node(columns=["PatientID"]) as running:
        deliver(running, images, out)
        deliver(running, images, out)
    (result,), (written,) = archive.objects, out.glob("*.dcm")
    assert result == dcmread(written)
    assert source_images(result) == uids(images)
    for keyword in ("PatientName", "PatientID", "IssuerOfPatientID", "StudyInstanceUID"):
        assert result[keyword].value == images[0][keyword].value
    assert [row["PatientID"] for row in rows(out)] == ["SECRET"]
    assert (out / "report.html").exists()
    (pixels,) = (out / ".node/pixels").iterdir()
    with zipfile.ZipFile(pixels) as held:
        assert not any(word in held.read(name) for name in held.namelist() for word in (b"Secret", b"SECRET"))
    assert "secret" not in caplog.text.lower()
    with node(late_minutes=0.001):
        until(lambda: not pixels.exists())


@pytest.mark.parametrize("options", [{}, {"keep_images": True, "late_minutes": 0, "rtstruct": True}])
def test_late_images_replace_the_result_with_the_whole_series(node, archive, out, tmp_path, options):
    images = series()
    for part in (images[:8], images[8:]):
        with node(**options) as running:
            deliver(running, part, out)
    first, second = archive.objects
    assert "replace" in second.SeriesDescription.lower() and "replace" not in first.SeriesDescription.lower()
    named = {element.value for element in second.iterall() if element.VR == "UI"}
    assert {first.SOPInstanceUID, *uids(images)} <= named
    assert (second.Modality, second.PatientName) == ("RTSTRUCT" if "rtstruct" in options else "SEG", "Secret^Name")
    late = rows(out)
    shutil.rmtree(out)
    with node(**options) as running:
        deliver(running, images, out)
    assert [row["liver"] for row in late] == [row["liver"] for row in rows(out)]
    assert archive.objects[2].SOPInstanceUID == second.SOPInstanceUID  # which follows from the images and the labels


def test_water_and_fat_in_two_series_give_a_fat_fraction(node, archive, out):
    water, fat = (series(number, ImageType=["ORIGINAL", "PRIMARY", kind]) for number, kind in enumerate("WF", 1))
    with node() as running:
        for images in (water, fat):
            deliver(running, images, out)
    (row,) = (row for row in rows(out) if row["image_kind"] == "water")
    assert float(row["liver fat fraction"]) == pytest.approx(0.5, abs=0.02)
    assert [source_images(result) for result in archive.objects].count(uids(water)) == 1
    with node(late_minutes=0) as running:  # a later pair of the same study is no fragment of the first
        until(lambda: not any((out / ".node/pixels").iterdir()))
        deliver(running, later := series(3, ImageType=["ORIGINAL", "PRIMARY", "W"]), out)
    assert source_images(archive.objects[-1]) == uids(later)


def test_a_fragment_never_replaces_a_result(serve, archive, out, caplog):
    node, images = serve(late_minutes=0), series()
    for part in (images[:8], images[:3], images[8:]):
        deliver(node, part, out)
    assert len(archive.objects) == 1
    assert "Send the whole series again" in caplog.text
    deliver(node, images[:8], out)
    assert [source_images(result) for result in archive.objects] == [uids(images[:8]), uids(images)]
    assert not images_held(out)


def test_a_sender_that_is_cut_off_is_waited_for(serve, archive, out):
    node, images = serve(), series()
    association = associate(node.port, images)
    assert not any(association.send_c_store(image).Status for image in images[:6])
    association.abort()
    time.sleep(3.5)
    deliver(node, images[6:], out)
    assert [source_images(result) for result in archive.objects] == [uids(images)]


def test_an_interrupted_series_gets_its_result_in_the_end(node, archive, out, monkeypatch):
    images = series()
    with node(quiet_seconds=1000) as running:
        association = associate(running.port, images)
        assert not any(association.send_c_store(image).Status for image in images)
    monkeypatch.setattr(spool, "_LEAST_PATIENCE_SECONDS", 0)
    with node(quiet_seconds=0.05):
        assert source_images(until(lambda: archive.objects)[0]) == uids(images)


def test_what_is_unusable_empty_or_doubtful_is_not_sent_as_a_good_result(node, archive, out, caplog):
    unplaced, small = series(3), series(4, count=4)
    for image in unplaced:
        del image.ImagePositionPatient
    localizer = series(5, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])[:1]
    with node() as running:
        deliver(running, [*series(2, organ=False), *unplaced, *localizer, *small], out)
    (result,) = archive.objects
    assert source_images(result) == uids(small)
    assert "DOUBTFUL" in result.SeriesDescription
    assert sorted(row["status"] for row in rows(out) if row["liver"]) == ["check", "no_organs"]
    assert "Passed over a localizer" in caplog.text and "Passed over: 1.2.3.3-" in caplog.text


def test_sends_back_off_and_one_refusal_holds_up_no_other(serve, archive, out, monkeypatch):
    monkeypatch.setattr(outbox, "FIRST_WAIT_SECONDS", 0.2)
    node, archive.status = serve(), 0xA700
    send(node.port, series())
    until(lambda: len(archive.tries) >= 4)
    waits = [later - earlier for earlier, later in pairwise(archive.tries)]
    assert all(wait >= 0.2 * 2**number for number, wait in enumerate(waits))
    assert not images_held(out)
    (out / ".node/outbox/damaged").write_bytes(b"no DICOM")
    os.utime(out / ".node/outbox/damaged", (0, 0))
    archive.status = 0
    assert len(until(lambda: archive.objects)) == 1


def test_a_result_that_cannot_be_written_is_tried_again(serve, archive, out, monkeypatch, caplog):
    monkeypatch.setattr(worker, "RETRY_SECONDS", 0.01)
    node = serve()
    with monkeypatch.context() as patch:
        patch.setattr(Predictor, "add", lambda *_: throw(OutputError("full")))
        send(node.port, series())
        until(lambda: caplog.text.count("Next try") > worker.MOST_TRIES + 1)
    settle(out)
    assert len(archive.objects) == 1


def throw(error):
    raise error


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_series_that_ends_the_process_is_set_aside(node, archive, out, monkeypatch):
    add, deaths = Predictor.add, []

    def fatal(self, folder):
        if folder.name.startswith("1.2.3.1-"):
            deaths.append(folder)
            raise SystemExit  # ends the thread on the spot
        return add(self, folder)

    monkeypatch.setattr(Predictor, "add", fatal)
    with node(quiet_seconds=1000) as running:
        send(running.port, [*series(1), *series(2)])
    for start in range(1, worker.MOST_TRIES + 1):
        with node(quiet_seconds=0.01):
            until(lambda start=start: len(deaths) == start)
    with node(quiet_seconds=0.01):
        settle(out)
    assert (len(deaths), len(archive.objects)) == (worker.MOST_TRIES, 1)
    assert len(list(out.glob(".node/set_aside/1.2.3.1-*/*.dcm"))) == len(series())


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_stop_at_any_write_costs_no_result_and_makes_no_second(node, archive, out, tmp_path, monkeypatch):
    """During the second turn of a series, which restores its earlier images and replaces its result."""
    images, fsync = series(count=5), os.fsync
    with node() as running:
        deliver(running, images[:4], out)
    with node(quiet_seconds=1000) as running:
        send(running.port, images[4:])
    start, first = shutil.copytree(out, tmp_path / "start"), archive.objects[0]

    def run(stop_at):
        writes = []

        def counted(descriptor):
            if threading.current_thread().name == "Node._work":
                writes.append(descriptor)
                if len(writes) > stop_at:
                    raise SystemExit
            fsync(descriptor)

        with monkeypatch.context() as patch, node(quiet_seconds=0.001):
            patch.setattr(os, "fsync", counted)
            until(lambda: len(writes) > stop_at or not images_held(out))
        with node(quiet_seconds=0.001):
            settle(out)
        return len(writes)

    total = run(10**6)
    for stop_at in sorted(np.random.default_rng(0).choice(total, 6, replace=False)):
        shutil.rmtree(out)
        shutil.copytree(start, out)
        archive.objects.clear()
        run(stop_at)
        assert [source_images(result) for result in archive.objects] == [uids(images)], stop_at
        assert first.SeriesInstanceUID in str(archive.objects[0]), stop_at
        assert len(rows(out)) == 1, stop_at


def test_a_watched_folder_is_read_once_and_left_alone(node, archive, tmp_path, out, caplog):
    watched, images = tmp_path, series()  # the output folder lies inside it
    with node(watch=watched, quiet_seconds=1.5):
        folder = save(watched / "Secret Name", images, name="IM{}", syntax=uid.ImplicitVRLittleEndian)
        write_scan(read_scan(folder), watched / "Secret.nii.gz")
        (watched / "Secret.dcm").write_bytes((folder / "IM0").read_bytes()[:-50])
        (watched / "Secret broken.nii").write_bytes(bytes(500))
        (watched / "notes.txt").write_text("no scan")
        until(lambda: archive.objects and len(rows(out)) >= 2 and caplog.text.count("Passed over a watched") == 2)
        settle(out)
    assert [source_images(result) for result in archive.objects] == [uids(images)]
    assert len(list(folder.iterdir())) == len(images)
    assert "Secret.dcm: it is truncated" in (out / "watch_refusals.txt").read_text()
    assert "secret" not in caplog.text.lower()

    caplog.clear()
    with node(watch=watched, quiet_seconds=1.5):
        save(watched / "next", series(2))
        until(lambda: len(archive.objects) == 2)
    assert "1.2.3.1-" not in caplog.text and "Passed over" not in caplog.text
