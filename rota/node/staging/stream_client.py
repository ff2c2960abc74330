"""Sends a job's requests for file contents straight to a staging worker, over TLS."""

import socket
import ssl
from collections import deque
from collections.abc import Iterator
from contextlib import suppress

from rota.model.units import Seconds
from rota.node.staging.protocol import STREAM_TIMEOUT, Put, Reply, Request, StreamAccess
from rota.node.staging.stream_frames import Frames

_CONNECT_TIMEOUT: Seconds = 2.0  # A job loses this much if a firewall drops its packets.
_HANDSHAKE_TIMEOUT: Seconds = 10.0


class _Broken(Exception):
    """The connection has failed. An OSError could also come from reading the job's files."""


def exchange(
    access: StreamAccess, unanswered: deque[Request], later: Iterator[Request]
) -> Iterator[Reply]:
    """Yields the replies to the two `unanswered` requests, and then to the `later` ones.

    If the stream fails, this just ends, and `unanswered` holds the requests to send again.
    """
    try:
        connection = _connect(access)
    except OSError:
        return
    with connection, suppress(_Broken):
        yield from _Pipeline(Frames(connection), unanswered).replies(later)


def _connect(access: StreamAccess) -> ssl.SSLSocket:
    """Trusts only the stream's own certificate, so no name has to be checked."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.load_verify_locations(cadata=access.certificate)
    with socket.create_connection((access.address, access.port), _CONNECT_TIMEOUT) as plain:
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        plain.settimeout(_HANDSHAKE_TIMEOUT)
        connection = context.wrap_socket(plain)
    try:
        connection.sendall(access.password)
    except OSError:
        connection.close()
        raise
    connection.settimeout(STREAM_TIMEOUT)
    return connection


class _Pipeline:
    """Sends requests ahead, so that both hosts work at the same time."""

    def __init__(self, frames: Frames, unanswered: deque[Request]) -> None:
        self._frames, self._unanswered = frames, unanswered
        self._in_flight = 0
        # A worker reads nothing while it sends a large reply, so a second Fetch could block both.
        self._most_in_flight = 2 if isinstance(unanswered[0], Put) else 1

    def replies(self, later: Iterator[Request]) -> Iterator[Reply]:
        self._send_ahead()
        while self._unanswered:
            reply = self._receive()
            self._unanswered.popleft()
            try:
                if (request := next(later, None)) is not None:
                    self._unanswered.append(request)
            except Exception:
                self._wait_for_worker()
                raise
            try:
                self._send_ahead()
            except _Broken:
                yield reply
                raise
            yield reply

    def _send_ahead(self) -> None:
        while self._in_flight < min(self._most_in_flight, len(self._unanswered)):
            try:
                self._frames.send(self._unanswered[self._in_flight])
            except OSError:
                raise _Broken from None
            self._in_flight += 1

    def _receive(self) -> Reply:
        try:
            reply: Reply = self._frames.receive(Reply)
        except OSError:
            raise _Broken from None
        self._in_flight -= 1
        return reply

    def _wait_for_worker(self) -> None:
        """The job may discard its draft next, and nothing may be written to that meanwhile."""
        with suppress(_Broken):
            while self._in_flight:
                self._receive()
