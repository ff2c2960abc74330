"""Stores the outputs that could not be delivered, as a file of staging messages for each task."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from rota.model.jobs.ids import parse_id
from rota.model.jobs.job import Target
from rota.node.atomic_write import write_atomically
from rota.node.staging.protocol import Corrupt, Message, wrap

_LENGTH = 4


def save(path: str, messages: Iterable[Message]) -> None:
    _write(path, map(wrap, messages))


def extend(path: str, messages: Iterable[Message]) -> None:
    """Inserts messages before the last one, which is the task's outcome."""

    def extended() -> Iterator[bytes]:
        position, size = 0, os.path.getsize(path)
        while position < size:
            message = read_at(path, position)
            if (position := next_position(position, message)) == size:
                yield from map(wrap, messages)
            yield message

    _write(path, extended())


def _write(path: str, messages: Iterable[bytes]) -> None:
    frames = (len(message).to_bytes(_LENGTH, "big") + message for message in messages)
    write_atomically(path, frames, sync=True)


def read_at(path: str, position: int) -> bytes:
    with open(path, "rb") as file:
        file.seek(position)
        length = int.from_bytes(file.read(_LENGTH), "big")
        if not 0 < length <= os.fstat(file.fileno()).st_size - position:
            raise Corrupt
        return file.read(length)


def next_position(position: int, message: bytes) -> int:
    return position + _LENGTH + len(message)


def receipt_of(path: str, stream: str) -> str:
    """Returns the file in which the submitter's host records how much of a log has arrived."""
    return f"{path}+{stream}"


def files_in(folder: Path) -> dict[Path, Target]:
    """Returns the undelivered outputs and the receipts of all users, each with its task."""
    names = {path: re.match(r"\d{1,18}(\.\d{1,10})?", path.name) for path in folder.glob("*/*")}
    return {path: Target(*parse_id(name[0])) for path, name in names.items() if name}
