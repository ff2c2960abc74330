"""A host's own files: what it must remember, and where its sockets are."""

import fcntl
import os
import secrets
import shutil
import stat
import tempfile
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from rota.node import notes, processes
from rota.protocol.home import Home, private

if TYPE_CHECKING:
    from rota.node.notes import Identity, Status

_LONGEST_TEMPORARY_FOLDER = 18  # Ray adds some 65 bytes to the paths of its sockets


class Spool:
    def __init__(self, home: Home, host: str) -> None:
        self.home = home
        self.host = host
        self.path = Path(home.spool(host))
        self.shepherds = self.path / "shepherds"
        self.scripts = self.path / "scripts"
        self.journal = self.path / "ended"
        self.kept = self.path / "kept"
        self.meters = self.path / "meters"
        self.keeper_lock = self.path / "keeper.lock"
        self._link = Path(home.runtime_link(host))

    def prepare(self) -> None:
        """Make what is missing. Several processes may do so at once."""
        Path(self.home.path).mkdir(0o700, parents=True, exist_ok=True)
        Path(self.home.logs).mkdir(0o700, exist_ok=True)
        for folder in (self.path.parent, self.path, self.shepherds, self.scripts):
            folder.mkdir(0o700, exist_ok=True)

        with open(self.path / "id", "a+", opener=private) as identity:
            fcntl.flock(identity, fcntl.LOCK_EX)
            if not os.fstat(identity.fileno()).st_size:
                identity.write(secrets.token_hex(8))
            if not self.has_runtime():
                base = tempfile.gettempdir()
                if len(os.fsencode(base)) > _LONGEST_TEMPORARY_FOLDER or not base.isascii():
                    base = "/tmp"
                self._link.unlink(missing_ok=True)
                self._link.symlink_to(tempfile.mkdtemp(prefix="rota-", dir=base))
                (self.runtime / "spool").symlink_to(self.path)

    def open_to_others(self) -> None:
        """They may pass through, to the gateway and their own files, but list nothing."""
        for folder in (
            Path(self.home.path),
            self.path.parent,
            self.path,
            self.scripts,
            self.runtime,
        ):
            folder.chmod(folder.stat().st_mode | 0o011)

    def scratch_of(self, identity: "Identity | None") -> str:
        """The folder in which a user's tasks get their own."""
        if identity is None:
            return self._runtime_path
        return _given_to(identity, f"{self._runtime_path}/user-{identity[0]}")

    def kept_of(self, identity: "Identity | None") -> str:
        """The folder for those outputs of a user's tasks that could not be delivered."""
        self.kept.mkdir(exist_ok=True)
        self.kept.chmod(0o711)
        return _given_to(identity, f"{self.kept}/{identity[0] if identity else os.getuid()}")

    @cached_property
    def _runtime_path(self) -> str:
        return str(self.runtime)

    def has_runtime(self) -> bool:
        """The folder may have been cleaned away and its name taken, or this home be a copy."""
        try:
            found = self.runtime.lstat()
            is_ours = stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid()
            return is_ours and (self.runtime / "spool").samefile(self.path)
        except OSError:
            return False

    @property
    def runtime(self) -> Path:
        return self._link.readlink()

    @property
    def keeper_socket(self) -> Path:
        return self.runtime / "keeper.sock"

    @property
    def enquiry_socket(self) -> Path:
        return self.runtime / "enquiries.sock"

    @cached_property
    def id(self) -> str:
        return (self.path / "id").read_text()

    @property
    def incarnation(self) -> str:
        """Status files are not synced to disk, so they tell the whole truth only within a boot."""
        return f"{self.id}/{processes.boot_id()}"

    @property
    def has_keeper(self) -> bool:
        with suppress(FileNotFoundError), open(self.keeper_lock) as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    @property
    def is_busy(self) -> bool:
        """Whether a task runs here, going by the shepherds' status files."""
        statuses = (self.status(path.name) for path in self.shepherds.glob("*"))
        return any("order" in status and "result" not in status for status in statuses)

    def status(self, shepherd: str) -> "Status":
        with suppress(OSError, ValueError, EOFError, TypeError):  # a crash may have torn it
            status: Status | None = notes.first((self.shepherds / shepherd).read_bytes())
            if status is not None:
                return status
        return {}

    def tidy(self) -> None:
        """Remove what a stopped Ray has left, and the rest too unless tasks still need it."""
        if not self.has_runtime():
            return
        if self.has_keeper or self.is_busy:
            shutil.rmtree(self.runtime / "ray", ignore_errors=True)
            Path(self.home.gateway_socket(self.host)).unlink(missing_ok=True)
        else:
            shutil.rmtree(self.runtime, ignore_errors=True)
            self._link.unlink()


def _given_to(identity: "Identity | None", folder: str) -> str:
    with suppress(FileExistsError):
        os.mkdir(folder, 0o700)
        if identity is not None:
            os.chown(folder, *identity[:2])
    return folder
