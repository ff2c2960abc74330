"""Serves one job's requests for file contents on a TLS connection, in a staging worker."""

import hmac
import os
import socket
import ssl
import time
from collections.abc import Callable
from contextlib import suppress

from rota.model.units import Seconds
from rota.node.staging import protocol
from rota.node.staging.incoming_files import Draft
from rota.node.staging.protocol import STREAM_TIMEOUT, AllowedPaths, Reply, Request, StreamOrder
from rota.node.staging.stream_frames import Frames

_LISTEN_FOR: Seconds = 10.0
_HANDSHAKE_TIMEOUT: Seconds = 2.0


def serve(
    order: StreamOrder,
    allowed: AllowedPaths,
    handle: Callable[[AllowedPaths, Request], Reply],
    announce_port: Callable[[int], None],
) -> None:
    """Listens until the job connects, and serves it until it leaves or anything fails.

    It reports no error. The job repeats its request through the gateways, and gets the error there.
    """
    with suppress(*protocol.REQUEST_ERRORS):
        # Otherwise an attempt that was given up could write into the draft of a later attempt.
        marker = (
            Draft(allowed.folder, allowed.draft or allowed.id).add_marker()
            if order.is_for_outputs
            else None
        )
        family = socket.AF_INET6 if ":" in order.address else socket.AF_INET
        with socket.create_server((order.address, 0), family=family) as listener:
            context = _tls_context(order)
            announce_port(listener.getsockname()[1])
            connection = _accept_job(listener, context, order.password)

        with connection:
            connection.settimeout(STREAM_TIMEOUT)
            frames = Frames(connection)
            while True:
                request = frames.receive(protocol.Put if order.is_for_outputs else protocol.Fetch)
                if marker is not None and not os.path.exists(marker):
                    return
                frames.send(handle(allowed, request))


def _tls_context(order: StreamOrder) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.num_tickets = 0
    with open(os.memfd_create("key"), "w") as file:  # `ssl` reads keys only from files.
        file.write(order.private_key + order.certificate)
        file.flush()
        context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
    return context


def _accept_job(listener: socket.socket, context: ssl.SSLContext, password: bytes) -> ssl.SSLSocket:
    """Returns the first connection that sends the password, and closes any other."""
    deadline = time.monotonic() + _LISTEN_FOR
    while (remaining := deadline - time.monotonic()) > 0:
        listener.settimeout(remaining)
        plain, _ = listener.accept()
        plain.settimeout(_HANDSHAKE_TIMEOUT)
        with plain, suppress(OSError):
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection = context.wrap_socket(plain, server_side=True)
            with suppress(OSError):
                if hmac.compare_digest(connection.recv(len(password)), password):
                    return connection
            connection.close()
    raise TimeoutError
