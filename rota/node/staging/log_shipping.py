"""Sends a staged task's log to the submitter's host while it grows. Each byte arrives once."""

import fcntl
import os
import struct
from collections.abc import Iterator
from pathlib import Path

from rota.node.staging.client import StagingClient
from rota.node.staging.protocol import MAX_CONTENT_BYTES, Append, Piece

# A receipt has the latest piece's attempt, position and length, and the log's size before it.
_RECEIPT = struct.Struct("4Q")


class LogSender:
    def __init__(self, path: str, stream: str, name: bytes, attempt: int) -> None:
        self._path, self._stream, self._name, self._attempt = path, stream, name, attempt
        # This state is kept in files, because each step runs in a new process.
        self._cursor = Path(f"{path}.sent")
        self._emptied = Path(f"{path}.emptied")  # how much was sent before it was last emptied

    def send(self, client: StagingClient) -> None:
        for request, cursor in self._pending(client):
            client.ask(request)
            self._cursor.write_bytes(cursor)

    def unsent(self, client: StagingClient) -> Iterator[Append]:
        return (request for request, _ in self._pending(client))

    def _pending(self, client: StagingClient) -> Iterator[tuple[Append, bytes]]:
        """Yields the requests to send, each with its cursor. The first is sent even if empty.

        That creates the file. A cursor is an offset and the bytes before it, which differ once
        `> /dev/stderr` has truncated the log.
        """
        is_first = not self._cursor.exists()
        digits, _, last = (b"" if is_first else self._cursor.read_bytes()).partition(b" ")
        offset = int(digits or 0)
        earlier = int(self._emptied.read_text()) if self._emptied.exists() else 0
        with open(self._path, "rb") as file:
            if os.pread(file.fileno(), len(last), offset - len(last)) != last:
                # One piece may have arrived unconfirmed, so the positions leave room for it.
                earlier, offset = earlier + offset + MAX_CONTENT_BYTES, 0
                self._emptied.write_text(str(earlier))
                self._cursor.write_bytes(b"0 ")
            size = os.fstat(file.fileno()).st_size
            while offset < size or is_first:
                content = os.pread(file.fileno(), MAX_CONTENT_BYTES, offset)
                piece = client.cipher.encrypt(Piece(self._name, offset, content))
                request = Append(self._stream, piece, self._attempt, earlier + offset)
                offset, is_first = offset + (len(content) or size), False
                yield request, b"%d %s" % (offset, content[-256:])


def append_once(path: bytes, content: bytes, request: Append, receipt_path: str) -> None:
    """Appends the part of a piece that the log lacks. Other tasks may be appending to it too.

    The receipt is written first, so it may describe a piece that did not get into the log.
    """
    flags = os.O_RDWR | os.O_CREAT | os.O_NOCTTY | os.O_NONBLOCK
    with (
        open(os.open(receipt_path, flags, 0o600), "r+b", buffering=0) as receipt,
        open(os.open(path, flags | os.O_APPEND, 0o666), "ab") as log,
    ):
        fcntl.flock(receipt, fcntl.LOCK_EX)
        position, size = request.position, os.fstat(log.fileno()).st_size
        attempt, start, length, size_then = _RECEIPT.unpack(receipt.read() or bytes(_RECEIPT.size))
        if attempt and attempt == request.attempt and position < start + length:
            content, position = content[max(start - position, 0) :], max(start, position)
            repeated = content[: start + length - position]
            since = os.pread(log.fileno(), max(size - size_then, 0), size_then)
            arrived = len(repeated) if repeated in since else 0
            if not arrived and repeated.startswith(since):  # Only a part of it was written.
                arrived = len(since)
            content, position = content[arrived:], position + arrived
        if content:
            receipt.seek(0)
            receipt.write(_RECEIPT.pack(request.attempt, position, len(content), size))
            log.write(content)
            log.flush()
