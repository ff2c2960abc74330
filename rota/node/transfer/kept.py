"""Outputs that could not be delivered: a task's parcels, one after another in a file."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from rota.node.transfer.parcels import Corrupt

DAYS = 7
_DAY = 86400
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


def recall(path: str, position: int) -> bytes:
    with open(path, "rb") as file:
        file.seek(position)
        length = int.from_bytes(file.read(_LENGTH), "big")
        if not 0 < length <= os.fstat(file.fileno()).st_size - position:
            raise Corrupt
        return file.read(length)


def next_position(position: int, parcel: bytes) -> int:
    return position + _LENGTH + len(parcel)


def sweep(folder: Path) -> None:
    """Only the time between regular sweeps counts, so a jump of the clock removes nothing."""
    mark, now = folder.with_name(f"{folder.name}.swept"), time.time()
    last = now
    with suppress(OSError):
        last = mark.stat().st_mtime
    has_jumped = not 0 <= now - last <= _DAY

    for path in folder.glob("*/*"):
        with suppress(OSError):
            written = path.lstat().st_mtime
            if has_jumped:  # it was written by one of the two clocks
                written = now - min(abs(now - written), abs(last - written))
                os.utime(path, (written, written), follow_symlinks=False)
            if written < now - DAYS * _DAY:
                path.unlink()
    with suppress(OSError):
        mark.touch(0o600)
        os.utime(mark, (now, now))
