"""A staged task's log, which is sent home bit by bit while it grows."""

import os
from collections.abc import Iterator
from pathlib import Path

from rota.node.transfer.courier import Courier
from rota.node.transfer.parcels import LARGEST, Append, Piece


class Log:
    def __init__(self, path: str, stream: str, name: bytes, truncate: bool) -> None:
        self._path, self._stream, self._name, self._truncate = path, stream, name, truncate
        self._mark = Path(f"{path}.sent")  # since each step has a process of its own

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
        with open(self._path, "rb") as file:
            if os.pread(file.fileno(), len(last), offset - len(last)) != last:
                offset = 0
            size = os.fstat(file.fileno()).st_size
            while offset < size or is_first:
                piece = Piece(self._name, offset, os.pread(file.fileno(), LARGEST, offset))
                offset += len(piece.content) or size
                truncate, is_first = self._truncate and is_first, False
                mark = b"%d %s" % (offset, piece.content[-256:])
                yield Append(self._stream, courier.seal.close(piece), truncate), mark
