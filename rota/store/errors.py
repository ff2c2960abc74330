"""Turns SQLite's errors into errors about the store that tell the user what to do."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec import DecodeError

from rota.model.errors import RotaError

_DAMAGE_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_DISK_CODES = (
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,  # An exceeded disk quota shows as this.
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_BUSY,
)


class StoreError(RotaError):
    pass


class WriteFailed(StoreError):
    """Nothing was written, and another try may succeed."""


class Damaged(StoreError):
    def __init__(self, path: str, problem: object) -> None:
        super().__init__(path, str(problem))

    def __str__(self) -> str:
        path, problem = self.args
        return (
            f"cannot open the store {path}: it is damaged ({problem}), and is left alone; "
            "`rota restore FILE --replace` puts a backup in its place"
        )


@contextmanager
def translate_errors(path: str, verb: str = "write") -> Iterator[None]:
    """Translates errors of the file and its disk. An error in a query is raised unchanged."""
    try:
        yield
    except (DecodeError, UnicodeDecodeError) as error:
        raise Damaged(path, f"a row cannot be read: {error}") from error
    except sqlite3.DatabaseError as error:
        # The sqlite3 module's own errors, such as for text that is not UTF-8, have no code.
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in _DAMAGE_CODES or (not code and isinstance(error, sqlite3.OperationalError)):
            raise Damaged(path, error) from error
        if code not in _DISK_CODES:
            raise
        kind = WriteFailed if verb == "write" else StoreError
        cause = "its disk is full" if code == sqlite3.SQLITE_FULL else error
        raise kind(f"cannot {verb} the store {path}: {cause}") from error


class FaultFile:
    """A file that tells the next scheduler and `rota status` why the store cannot be used."""

    def __init__(self, store: str) -> None:
        self._path = Path(f"{store}.fault")

    def read(self) -> str | None:
        try:
            return self._path.read_text(errors="replace")
        except OSError:
            return None

    def write(self, fault: StoreError) -> None:
        with suppress(OSError):
            self._path.write_text(str(fault), errors="replace")

    def clear(self) -> None:
        with suppress(OSError):
            self._path.unlink()
