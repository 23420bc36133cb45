"""Results on their way to the archive. Each is sent until it is taken, and is then never sent again."""

import logging
import os
import shutil
import time
from pathlib import Path
from threading import Event

from pydicom import dcmread
from pydicom.dataset import FileDataset
from pydicom.filereader import read_file_meta_info
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import AE, evt
from pynetdicom.association import Association
from pynetdicom.status import code_to_category

from medunet_monai.io.atomic import atomic_path, make_folder, remove_partials, replace_file
from medunet_monai.service.admission import digest
from medunet_monai.service.connections import TIMEOUT_SECONDS, tune_socket
from medunet_monai.service.options import NodeOptions, Peer
from medunet_monai.service.tls import sending_context

FIRST_WAIT_SECONDS, LONGEST_WAIT_SECONDS = 1.0, 60.0
_DUPLICATE = 0x0111  # what some archives answer to an object that they already hold
logger = logging.getLogger(__name__)


class _UnreachableError(Exception):
    """The archive will take nothing for now."""


class _NotTakenError(Exception):
    """The archive answered, and refused one object."""


class Outbox:
    """A result is a file in `outbox/`. Once it is taken, an empty file of its name in `sent/` says so."""

    def __init__(self, folder: Path, archive: Peer, options: NodeOptions) -> None:
        self._archive, self._ae_title, self._tls = archive, options.ae_title, sending_context(options)
        self._pending, self._sent = folder / "outbox", folder / "sent" / digest(archive.ae_title)
        make_folder(self._pending)
        make_folder(self._sent)
        remove_partials(self._pending)
        self._retries: dict[Path | Peer, tuple[float, float]] = {}  # when, and after how long a wait

    def add(self, result: Path) -> None:
        """The copy is what gets sent, so every try has the same UIDs, whatever becomes of the output folder."""
        name = digest(str(read_file_meta_info(result).MediaStorageSOPInstanceUID))
        if not (self._pending / name).exists() and not (self._sent / name).exists():  # in the order that it moves
            with atomic_path(self._pending / name) as partial:
                shutil.copyfile(result, partial)

    def send_due(self, stopping: Event) -> None:
        """Oldest first. One that the archive refuses waits by itself, and holds up no other."""
        if not self._is_due(self._archive):
            return
        for path in sorted(filter(self._is_due, self._pending.glob("[!.]*")), key=os.path.getmtime):
            if stopping.is_set():
                return
            try:
                self._send(path)
            except _UnreachableError as error:
                return self._put_off(self._archive, error)
            except (_NotTakenError, OSError) as error:
                self._put_off(path, error)
            except Exception:
                self._put_off(path, f"{path} is damaged")

    def _send(self, path: Path) -> None:
        result = dcmread(path)
        association = self._associate(result)
        try:
            _store(association, result)
            replace_file(path, self._sent / path.name)  # at once: a kill before this has the result sent again
        finally:
            association.release()
        (self._sent / path.name).write_bytes(b"")
        for tried in (path, self._archive):
            self._retries.pop(tried, None)
        logger.info("Sent %s %s to %s.", result.Modality, result.SOPInstanceUID, self._archive)

    def _is_due(self, tried: Path | Peer) -> bool:
        return tried not in self._retries or self._retries[tried][0] <= time.monotonic()

    def _put_off(self, tried: Path | Peer, reason: object) -> None:
        wait = min(2 * self._retries[tried][1], LONGEST_WAIT_SECONDS) if tried in self._retries else FIRST_WAIT_SECONDS
        self._retries[tried] = time.monotonic() + wait, wait
        logger.warning("Not sent to %s: %s. Next try in %g s.", self._archive, reason, wait)

    def _associate(self, result: FileDataset) -> Association:
        archive, ae = self._archive, AE(self._ae_title)
        ae.connection_timeout = ae.acse_timeout = 10
        ae.dimse_timeout = ae.network_timeout = TIMEOUT_SECONDS
        for syntax in dict.fromkeys(
            (result.file_meta.TransferSyntaxUID, ExplicitVRLittleEndian, ImplicitVRLittleEndian)
        ):
            ae.add_requested_context(result.SOPClassUID, syntax)
        try:
            association = ae.associate(
                archive.host,
                archive.port,
                ae_title=archive.ae_title,
                tls_args=(self._tls, archive.host) if self._tls else None,
                evt_handlers=[(evt.EVT_CONN_OPEN, tune_socket)],
            )
        except (OSError, UnicodeError) as error:
            raise _UnreachableError("its host's name is not known") from error
        if association.is_rejected:
            raise _UnreachableError(f"it rejected the association. Check that it knows {self._ae_title}")
        if not association.is_established and association.rejected_contexts:
            raise _NotTakenError(f"it does not take {result.SOPClassUID.name}")
        if not association.is_established:
            raise _UnreachableError("it is out of reach" + (", or TLS failed" if self._tls else ""))
        return association


def _store(association: Association, result: FileDataset) -> None:
    try:
        status = association.send_c_store(result).get("Status")
    except RuntimeError:  # the association has ended meanwhile
        status = None
    if status is None:
        raise _NotTakenError("it broke off")
    if status != _DUPLICATE and code_to_category(status) not in ("Success", "Warning"):
        raise _NotTakenError(f"it answered with status {status:04X}")
