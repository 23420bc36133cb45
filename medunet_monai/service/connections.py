"""The limits that pynetdicom leaves off its sockets."""

import socket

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
