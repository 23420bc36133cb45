"""Answers C-ECHO and C-STORE."""

import logging
from dataclasses import dataclass, field
from typing import Any, BinaryIO

from pydicom.dataset import Dataset
from pydicom.filewriter import write_file_meta_info
from pynetdicom import AE, AllStoragePresentationContexts, evt
from pynetdicom.events import Event
from pynetdicom.pdu import P_DATA_TF
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from medunet_monai.errors import OptionError
from medunet_monai.io.dicom.headers import NotAScanError
from medunet_monai.io.dicom.syntaxes import TRANSFER_SYNTAXES
from medunet_monai.service.admission import RefusedError, Status
from medunet_monai.service.connections import MAX_PDU_BYTES, TIMEOUT_SECONDS, end_unasked, hang_up, tune_socket
from medunet_monai.service.options import NodeOptions
from medunet_monai.service.spool import Spool
from medunet_monai.service.tls import receiving_context

MAX_ASSOCIATIONS = 16
logger = logging.getLogger(__name__)


class Receiver:
    """Listens from construction until `stop`."""

    def __init__(self, spool: Spool, options: NodeOptions) -> None:
        self._spool, ae = spool, AE(options.ae_title)
        ae.require_calling_aet, ae.require_called_aet = list(options.allow), bool(options.allow)
        ae.maximum_associations, ae.maximum_pdu_size, ae.network_timeout = (
            MAX_ASSOCIATIONS,
            MAX_PDU_BYTES,
            TIMEOUT_SECONDS,
        )
        ae.add_supported_context(Verification)
        # Every class, so that an unwanted object gets a status and a reason, and the rest of its study goes on.
        for context in AllStoragePresentationContexts:
            ae.add_supported_context(str(context.abstract_syntax), list(TRANSFER_SYNTAXES))
        handlers: list[Any] = [(evt.EVT_CONN_OPEN, tune_socket), (evt.EVT_CONN_OPEN, self._connected)]
        try:
            server: Any = ae.start_server(
                (options.host, options.port), block=False, ssl_context=receiving_context(options), evt_handlers=handlers
            )
        except OSError as error:
            raise OptionError(
                f"Cannot listen on {options.host}:{options.port} ({error.strerror}). Choose another --port or --host."
            ) from error
        self._server, self.port = server, int(server.server_address[1])

    def _connected(self, event: Event) -> None:
        sender = _Sender(self._spool)
        event.assoc.bind(evt.EVT_CONN_CLOSE, end_unasked)
        event.assoc.bind(evt.EVT_PDU_RECV, sender.count)
        event.assoc.bind(evt.EVT_C_STORE, sender.store)
        event.assoc.bind(evt.EVT_RELEASED, sender.released)
        event.assoc.bind(evt.EVT_ABORTED, sender.cut_off)
        event.assoc.bind(evt.EVT_REJECTED, sender.rejected)

    def stop(self) -> None:
        self._server.shutdown()
        for association in self._server.active_associations:
            hang_up(association)
            association.join()


@dataclass
class _Sender:
    """One association."""

    spool: Spool
    series: set[str] = field(default_factory=set)
    latest: str = ""
    received: int = 0  # bytes of the object that is arriving
    told_to_retry: bool = False
    logged: set[str] = field(default_factory=set)

    def count(self, event: Event) -> None:
        """Drop the data past the size limit as it comes, before pynetdicom gathers it in memory."""
        if not isinstance(event.pdu, P_DATA_TF):
            return
        for item in event.pdu.presentation_data_value_items:
            value = item.presentation_data_value or b"\1"
            if not value[0] & 1:  # not a command, such as the C-ECHO that keeps an association alive
                self.spool.still_arriving(self.latest)
            self.received += len(value)
            if self.received > self.spool.max_image_bytes:
                item.presentation_data_value = value[:1]  # the byte that marks the last fragment

    def store(self, event: Event) -> Dataset:
        def write(file: BinaryIO) -> None:
            file.write(bytes(128) + b"DICM")
            write_file_meta_info(file, event.file_meta)  # type: ignore[arg-type]
            file.write(event.request.DataSet.getbuffer())  # type: ignore[union-attr]

        size, self.received, previous, self.latest = self.received, 0, self.latest, ""
        answer = Dataset()
        answer.Status = Status.STORED.value
        try:
            self.latest = self.spool.store(write, size, by_sender=True)
            self.series.add(self.latest)
        except NotAScanError as error:
            self._log_once(logging.INFO, f"Passed over {error} from {_described(event)}.")
        except RefusedError as error:
            answer.Status, answer.ErrorComment = error.status.value, str(error)[:64]
            self._log_once(logging.WARNING, f"Refused an object from {_described(event)}: {error}.")
            if error.status is Status.OUT_OF_RESOURCES:
                self.told_to_retry = True
                self.spool.interrupted([previous])
        return answer

    def released(self, event: Event) -> None:
        if self.told_to_retry:
            self.spool.interrupted(self.series)
        else:
            self.spool.completed(self.series)

    def cut_off(self, event: Event) -> None:
        self.spool.interrupted(self.series)

    def rejected(self, event: Event) -> None:
        reason = event.assoc.acceptor.primitive.reason_str  # type: ignore[union-attr]
        logger.warning("Rejected %s: %s.", _described(event), reason)

    def _log_once(self, level: int, message: str) -> None:
        if message not in self.logged:
            self.logged.add(message)
            logger.log(level, "%s", message)


def _described(event: Event) -> str:
    requestor = event.assoc.requestor
    return f"{requestor.primitive.calling_ae_title!a} at {requestor.address}"  # type: ignore[union-attr]
