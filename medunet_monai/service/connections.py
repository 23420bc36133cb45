"""The limits that pynetdicom leaves off its sockets."""

import socket
from contextlib import suppress

from pynetdicom.association import Association
from pynetdicom.events import Event

TIMEOUT_SECONDS = 60
MAX_PDU_BYTES = 2**20
_LARGEST_PDU_READ = 16 * MAX_PDU_BYTES  # some senders overstep the size that was agreed


def tune_socket(event: Event) -> None:
    """For EVT_CONN_OPEN. Without it, a peer that stalls holds a thread for ever, and a PDU may claim 4 GB."""
    transport = event.assoc.dul.socket
    assert transport is not None and transport.socket is not None
    transport.socket.settimeout(TIMEOUT_SECONDS)
    transport.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each image waits 40 ms for an ACK
    receive = transport.recv

    def bounded(nr_bytes: int) -> bytearray:
        if nr_bytes > _LARGEST_PDU_READ:
            raise ConnectionError("The PDU is too large")
        return receive(nr_bytes)

    transport.recv = bounded  # type: ignore[method-assign]


def end_unasked(event: Event) -> None:
    """For EVT_CONN_CLOSE. A monitor's bare connections would each count as an association for 30 s, and fill them."""
    if event.assoc.requestor.primitive is None:
        event.assoc.dul.to_user_queue.put(None)  # type: ignore[arg-type]


def hang_up(association: Association) -> None:
    """`abort` would wait for a peer that has stalled, and fails on one that has asked for nothing yet."""
    if (transport := association.dul.socket) and (connection := transport.socket):
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)
