import errno
import os
import socket
import ssl
import subprocess
import time
import tracemalloc

import numpy as np
import pytest
from pydicom import dcmread, uid
from pynetdicom import AE, _config
from pynetdicom.sop_class import Verification

from medunet_monai import MedunetError
from medunet_monai.cli import main
from medunet_monai.io.dicom.syntaxes import TRANSFER_SYNTAXES
from medunet_monai.service.options import NodeOptions
from medunet_monai.service.receiver import MAX_ASSOCIATIONS
from tests.io.files import SYNTAXES, save, slices
from tests.service.peers import LOOPBACK, Archive, associate, images_held, send, source_images, system_program, until
from tests.service.series import series, uids, with_meta

NEVER = 1000


def test_echo_and_every_syntax_that_is_read_are_taken(serve, archive, tmp_path):
    node, ae = serve(), AE()
    ae.add_requested_context(Verification)
    for syntax in TRANSFER_SYNTAXES:
        ae.add_requested_context(uid.MRImageStorage, syntax)
    association = ae.associate(LOOPBACK, node.port, ae_title="MEDUNET")
    assert (association.send_c_echo().Status, association.rejected_contexts) == (0, [])
    association.release()

    images = series(count=len(SYNTAXES))
    folders = [
        save(tmp_path / name, [image], syntax=SYNTAXES[name]) for name, image in zip(SYNTAXES, images, strict=True)
    ]
    assert send(node.port, [dcmread(folder / "0.dcm") for folder in folders]) == [0] * len(images)
    assert source_images(until(lambda: archive.objects)[0]) == uids(images)


def test_unfit_objects_are_refused_and_the_node_goes_on(serve, archive, out, tmp_path, monkeypatch):
    node = serve(max_image_mb=1)
    short, huge, report = series(2)[:3]
    short.PixelData = short.PixelData[:-100]
    huge.Rows = huge.Columns = 65535
    report.SOPClassUID, report.Modality = uid.BasicTextSRStorage, "SR"
    pet = series(3, Modality="PT", SOPClassUID=uid.PositronEmissionTomographyImageStorage)[0]
    heavy = with_meta(slices(np.ones((1024, 1024, 1), np.uint16), series=4))[0]
    good = series(1)
    statuses = send(node.port, [short, huge, heavy, report, pet, *good])
    assert statuses == [0xC000, 0xC001, 0xC001, 0x0122, 0x0122, *[0] * len(good)]

    monkeypatch.setattr(_config, "STORE_SEND_CHUNKED_DATASET", True)  # a file's bytes go as they are
    for syntax in ("explicit", "rle", "deflated"):
        path = save(tmp_path / syntax, series(5)[:1], syntax=SYNTAXES[syntax]) / "0.dcm"
        whole, association = path.read_bytes(), associate(node.port, [dcmread(path)])
        for length in (420, 700, len(whole) - 500, len(whole) - 20):
            path.write_bytes(whole[:length])
            assert association.send_c_store(path).Status == 0xC000, (syntax, length)
        association.release()
    until(lambda: archive.objects and not images_held(out))
    assert [source_images(result) for result in archive.objects] == [uids(good)]


@pytest.mark.parametrize("syntax", ["explicit", "deflated"])
def test_an_oversized_object_is_refused_before_it_fills_memory(serve, tmp_path, monkeypatch, syntax):
    node, image = serve(max_image_mb=1), series()[0]
    image.add_new("EncapsulatedDocument", "OB", bytes(2**26))
    path = save(tmp_path / "large", [image], syntax=SYNTAXES[syntax]) / "0.dcm"
    if not (storescu := system_program("storescu")) and syntax == "explicit":
        pytest.skip("storescu is not installed")
    monkeypatch.setattr(_config, "STORE_SEND_CHUNKED_DATASET", True)
    tracemalloc.start()
    try:
        if syntax == "explicit":  # from another process, whose memory is not counted
            run = subprocess.run([storescu, "-v", LOOPBACK, str(node.port), path], capture_output=True, text=True)
            assert "Received Store Response (Error" in run.stdout + run.stderr
        else:
            association = associate(node.port, [image])
            assert association.send_c_store(path).Status == 0xC001
            association.release()
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_idle_peers_hold_up_neither_senders_nor_the_stop(node):
    images = series()[:1]
    with node(quiet_seconds=NEVER) as running:
        address = LOOPBACK, running.port
        for _ in range(MAX_ASSOCIATIONS + 2):  # as a monitor checks a port
            socket.create_connection(address).close()
        silent, stalled, boastful = (socket.create_connection(address, 20) for _ in range(3))
        stalled.send(b"\1\0\0\0\1\0")
        boastful.send(b"\1\0\xff\xff\xff\xff")  # a PDU of 4 GB
        assert boastful.recv(100) == b""
        until(lambda: send(running.port, images) == [0], 15)
        association, began = associate(running.port, images), time.monotonic()
    assert time.monotonic() - began < 15
    until(lambda: not association.is_established)
    for connection in (silent, stalled, boastful):
        connection.close()


def test_a_full_queue_refuses_new_series_only(serve):
    node, first = serve(max_series=1, quiet_seconds=NEVER), series(1)
    assert send(node.port, [first[0], series(2)[0], first[1]]) == [0, 0xA700, 0]


def test_a_full_disk_refuses_and_keeps_nothing(node, out, monkeypatch):
    with node(min_free_mb=2**40) as running:
        assert send(running.port, series()[:1]) == [0xA700]

    def no_space(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with node(quiet_seconds=NEVER) as running:
        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", no_space)
            assert send(running.port, series()[:1]) == [0xA700]
        assert not images_held(out) and not any((out / ".node/arriving").iterdir())
        assert send(running.port, series()[:1]) == [0]


@pytest.mark.skipif(os.name == "nt", reason="Windows cannot flush a folder")
def test_an_image_and_its_name_are_flushed_before_the_answer(serve, out, monkeypatch):
    node, flushed, fsync = serve(quiet_seconds=NEVER), set(), os.fsync
    monkeypatch.setattr(os, "fsync", lambda descriptor: flushed.add(os.fstat(descriptor).st_ino) or fsync(descriptor))
    assert send(node.port, series()[:1]) == [0]
    (path,) = images_held(out)
    assert {place.stat().st_ino for place in (path, path.parent, path.parent.parent)} <= flushed


@pytest.mark.filterwarnings("ignore:Invalid value")
def test_uids_and_titles_never_become_paths(serve, out, tmp_path):
    images = series(SeriesInstanceUID="../../../escaped", StudyInstanceUID="../escaped", SOPInstanceUID="../escaped")
    assert not any(send(serve(keep_images=True).port, images, calling="../escaped"))
    until(lambda: list(out.glob("*_record.json")) and not images_held(out))
    assert len(list(out.glob("received/*/*.dcm"))) == len(images)
    assert not list(tmp_path.rglob("*escaped*"))


def test_only_named_senders_are_let_in(serve, caplog):
    node, images = serve(allow=["PACS"], quiet_seconds=NEVER), series()[:1]
    assert send(node.port, images, calling="STRANGER") == []
    assert send(node.port, images, calling="PACS", called="ANOTHER") == []
    assert send(node.port, images, calling="PACS") == [0]
    assert "Rejected 'STRANGER' at 127.0.0.1" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--send", "ARCHIVE"], "AET@HOST:PORT"),
        (["--ae_title", "A" * 17], "1 to 16"),
        (["--quiet_seconds", "nan"], "quiet_seconds"),
        (["--tls_ca", "ca.pem"], "--tls_cert"),
        (["--watch", "no/such/folder"], "no such folder"),
    ],
)
def test_a_bad_option_is_named_before_anything_starts(out, arguments, message):
    with pytest.raises(SystemExit, match=message):
        main(["serve", str(out), "--port", "0", *arguments])
    assert not out.exists()


def test_other_computers_must_be_named():
    assert NodeOptions().host == LOOPBACK
    with pytest.raises(MedunetError, match="--allow"):
        NodeOptions.checked(host="0.0.0.0")
    assert NodeOptions.checked(host="0.0.0.0", allow=["PACS"]).allow == ("PACS",)


def test_a_folder_and_a_port_serve_one_node(serve, archive):
    with pytest.raises(MedunetError, match="Cannot listen"):
        serve(port=archive.port)
    serve()
    with pytest.raises(MedunetError, match="Another node"):
        serve()


def certificate(folder, name):
    """Self-signed, so it is its own authority. The key is in the same file."""
    if not (openssl := system_program("openssl")):
        pytest.skip("openssl is not installed")
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", "-"]
    names = ["-subj", f"/CN={name}", "-addext", f"subjectAltName=IP:{LOOPBACK}"]
    (folder / name).write_bytes(subprocess.run([openssl, "req", "-x509", *key, *names], capture_output=True).stdout)
    return folder / name


def test_tls_checks_certificates_in_both_directions(serve, tmp_path, caplog):
    ours, stranger = certificate(tmp_path, "ours"), certificate(tmp_path, "stranger")

    def context(purpose, shown):
        context = ssl.create_default_context(purpose, cafile=ours)
        context.load_cert_chain(shown)
        return context

    archive, images = Archive(context(ssl.Purpose.CLIENT_AUTH, stranger)), series()
    try:
        node = serve(tls_cert=ours, tls_ca=ours, send=archive.address)
        with socket.create_connection((LOOPBACK, node.port)):  # a peer that never shakes hands holds nobody up
            assert send(node.port, images) == []
            for shown, statuses in ((stranger, []), (ours, [0] * len(images))):
                assert send(node.port, images, tls_args=(context(ssl.Purpose.SERVER_AUTH, shown), LOOPBACK)) == statuses
        until(lambda: "TLS failed" in caplog.text)
        archive.stop()
        archive.ssl_context = context(ssl.Purpose.CLIENT_AUTH, ours)
        archive.start()
        assert len(until(lambda: archive.objects)) == 1
    finally:
        archive.stop()
