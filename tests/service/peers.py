"""Senders, archives and node processes on loopback, for the tests and the benchmark."""

import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from pydicom.uid import ExplicitVRLittleEndian
from pynetdicom import AE, AllStoragePresentationContexts, evt

from medunet_monai.service.connections import tune_socket

LOOPBACK = "127.0.0.1"
REPOSITORY = Path(__file__).parents[2]


def free_port():
    with socket.create_server((LOOPBACK, 0)) as server:
        return server.getsockname()[1]


def until(condition, seconds=120):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return value


def system_program(name):
    """Not one beside Python: pynetdicom installs scripts under the names of DCMTK's."""
    folders = [folder for folder in os.get_exec_path() if Path(folder) != Path(sys.executable).parent]
    return shutil.which(name, path=os.pathsep.join([*folders, "/usr/sbin"]))


def associate(port, images, *, calling="SCANNER", called="MEDUNET", **options):
    ae = AE(calling)
    for kind in {(image.SOPClassUID, _syntax(image)) for image in images}:
        ae.add_requested_context(*kind)
    return ae.associate(LOOPBACK, port, ae_title=called, evt_handlers=[(evt.EVT_CONN_OPEN, tune_socket)], **options)


def _syntax(image):
    return image.file_meta.TransferSyntaxUID if hasattr(image, "file_meta") else ExplicitVRLittleEndian


def send(port, images, **options):
    """The status of each image, as far as the association lasted."""
    association, statuses = associate(port, images, **options), []
    with suppress(RuntimeError, AttributeError):  # no association, and no answer
        for image in images:
            statuses.append(association.send_c_store(image).Status)
    association.release()
    return statuses


class Archive:
    """Keeps every object that it takes, repeats included. `status` is its answer."""

    def __init__(self, ssl_context=None):
        self.objects, self.times, self.tries, self.status = [], [], [], 0
        self.port, self.ssl_context = 0, ssl_context
        self.start()

    @property
    def address(self):
        return f"ARCHIVE@{LOOPBACK}:{self.port}"

    def start(self):
        self._ae = AE("ARCHIVE")
        self._ae.supported_contexts = AllStoragePresentationContexts
        handlers = [(evt.EVT_C_STORE, self._store)]
        server = self._ae.start_server(
            (LOOPBACK, self.port), block=False, evt_handlers=handlers, ssl_context=self.ssl_context
        )
        self.port = server.server_address[1]

    def stop(self):
        self._ae.shutdown()

    def _store(self, event):
        self.tries.append(time.monotonic())
        if (status := self.status) == 0:
            self.objects.append(event.dataset)
            self.times.append(time.monotonic())
        return status


def source_images(segmentation):
    return {
        item.ReferencedSOPInstanceUID for item in segmentation.ReferencedSeriesSequence[0].ReferencedInstanceSequence
    }


class NodeProcess:
    """`medunet serve`, which can be killed and started again on the same port."""

    def __init__(self, folder, *arguments, environment=None):
        self.output, self.log, self.port = folder / "out", folder / "node.log", free_port()
        self._command = [sys.executable, "-m", "medunet_monai", "serve", self.output, "--port", self.port, *arguments]
        self._environment = os.environ | {"PYTHONPATH": str(REPOSITORY), **(environment or {})}

    def start(self):
        with self.log.open("a") as log:
            starts = self.log.read_text().count("Listening")
            command = list(map(str, self._command))
            self.process = subprocess.Popen(command, stdout=log, stderr=subprocess.STDOUT, env=self._environment)
        until(lambda: self.log.read_text().count("Listening") > starts or self.process.poll() is not None, 300)
        assert self.process.poll() is None, self.log.read_text()
        return self

    def kill(self, *_):
        self.process.kill()
        self.process.wait()

    __enter__, __exit__ = start, kill


def images_held(output):
    return list((output / ".node").glob("*/*/*.dcm"))
