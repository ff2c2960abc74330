"""Outputs that could not be delivered: a task's parcels, one after another in a file."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from rota.model.jobs.ids import parse_id
from rota.model.jobs.job import Target
from rota.node.staging.protocol import Corrupt

_LENGTH = 4


def keep(path: str, parcels: Iterable[bytes]) -> None:
    draft = Path(f"{path}.new")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            for parcel in parcels:
                file.write(len(parcel).to_bytes(_LENGTH, "big"))
                file.write(parcel)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def keep_more(path: str, parcels: Iterable[bytes]) -> None:
    """Add parcels before the last one, which is the task's outcome."""

    def extended() -> Iterator[bytes]:
        position, size = 0, os.path.getsize(path)
        while position < size:
            parcel = recall(path, position)
            if (position := next_position(position, parcel)) == size:
                yield from parcels
            yield parcel

    keep(path, extended())


def recall(path: str, position: int) -> bytes:
    with open(path, "rb") as file:
        file.seek(position)
        length = int.from_bytes(file.read(_LENGTH), "big")
        if not 0 < length <= os.fstat(file.fileno()).st_size - position:
            raise Corrupt
        return file.read(length)


def next_position(position: int, parcel: bytes) -> int:
    return position + _LENGTH + len(parcel)


def receipt_of(path: str, stream: str) -> str:
    """Where the submitter's host notes how much of a task's log has arrived."""
    return f"{path}+{stream}"


def files_in(folder: Path) -> dict[Path, Target]:
    """The kept outputs and the receipts of all users, each with its task."""
    names = {path: re.match(r"\d{1,18}(\.\d{1,10})?", path.name) for path in folder.glob("*/*")}
    return {path: Target(*parse_id(name[0])) for path, name in names.items() if name}
