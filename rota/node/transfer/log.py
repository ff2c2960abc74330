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
        for request, sent in self._unsent(courier):
            courier.ask(request)
            self._mark.write_text(str(sent))

    def rest(self, courier: Courier) -> Iterator[Append]:
        return (request for request, _ in self._unsent(courier))

    def _unsent(self, courier: Courier) -> Iterator[tuple[Append, int]]:
        """The first goes even if it is empty, to make the file."""
        is_first = not self._mark.exists()
        offset = 0 if is_first else int(self._mark.read_text() or 0)
        with open(self._path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            while offset < size or is_first:
                piece = Piece(self._name, offset, os.pread(file.fileno(), LARGEST, offset))
                offset += len(piece.content) or size
                truncate, is_first = self._truncate and is_first, False
                yield Append(self._stream, courier.seal.close(piece), truncate), offset
