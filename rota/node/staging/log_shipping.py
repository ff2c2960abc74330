"""A staged task's log, which is sent home bit by bit while it grows, and arrives exactly once."""

import fcntl
import os
import struct
from collections.abc import Iterator
from pathlib import Path

from rota.node.staging.job_side import Courier
from rota.node.staging.protocol import LARGEST, Append, Piece

# Of the latest piece: its attempt, its position, its length, and the log's size before it.
_RECEIPT = struct.Struct("4Q")


class Log:
    """The sending side."""

    def __init__(self, path: str, stream: str, name: bytes, attempt: int) -> None:
        self._path, self._stream, self._name, self._attempt = path, stream, name, attempt
        # These are files, since each step has a process of its own.
        self._mark = Path(f"{path}.sent")
        self._emptied = Path(f"{path}.emptied")  # how much was sent before it was last emptied

    def send(self, courier: Courier) -> None:
        for request, mark in self._unsent(courier):
            courier.ask(request)
            self._mark.write_bytes(mark)

    def rest(self, courier: Courier) -> Iterator[Append]:
        return (request for request, _ in self._unsent(courier))

    def _unsent(self, courier: Courier) -> Iterator[tuple[Append, bytes]]:
        """The first goes even if it is empty, to make the file.

        A mark is an offset and the bytes before it, which differ once `> /dev/stderr` has emptied
        the log.
        """
        is_first = not self._mark.exists()
        digits, _, last = (b"" if is_first else self._mark.read_bytes()).partition(b" ")
        offset = int(digits or 0)
        earlier = int(self._emptied.read_text()) if self._emptied.exists() else 0
        with open(self._path, "rb") as file:
            if os.pread(file.fileno(), len(last), offset - len(last)) != last:
                # A piece may have arrived with no word of it, so the positions skip room for one.
                earlier, offset = earlier + offset + LARGEST, 0
                self._emptied.write_text(str(earlier))
                self._mark.write_bytes(b"0 ")
            size = os.fstat(file.fileno()).st_size
            while offset < size or is_first:
                piece = Piece(self._name, offset, os.pread(file.fileno(), LARGEST, offset))
                sealed = courier.seal.close(piece)
                request = Append(self._stream, sealed, self._attempt, earlier + offset)
                offset, is_first = offset + (len(piece.content) or size), False
                yield request, b"%d %s" % (offset, piece.content[-256:])


def append_once(path: bytes, content: bytes, request: Append, receipt_path: str) -> None:
    """Add what the log does not have yet of a piece. Other tasks may be adding to it too.

    The receipt is written first, so it may tell of a piece that did not get into the log.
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
            if not arrived and repeated.startswith(since):  # the disk took only a part of it
                arrived = len(since)
            content, position = content[arrived:], position + arrived
        if content:
            receipt.seek(0)
            receipt.write(_RECEIPT.pack(request.attempt, position, len(content), size))
            log.write(content)
            log.flush()
