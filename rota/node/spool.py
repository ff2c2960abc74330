"""Manages a host's spool, which holds its state on disk, and the runtime folder for its sockets."""

import fcntl
import os
import secrets
import shutil
import stat
import tempfile
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from rota.model.errors import Refused
from rota.node import processes
from rota.node.atomic_write import write_atomically
from rota.node.file_systems import file_system_type
from rota.node.shepherd import protocol
from rota.node.shepherd.message_types import Status
from rota.node.user_identity import Identity
from rota.protocol.cluster_folder import ClusterFolder, open_private

# This is the format of the journal, the meters, the status files and a starter's input. A release
# reads every format up to its own. A new field with a default needs no new format.
FORMAT = 1

_LONGEST_TEMPORARY_FOLDER = 18  # Ray adds about 65 bytes to the paths of its sockets.
_TASK_STATUS_KEYS = {
    "shepherd", "boot", "cgroup", "attempt", "order", "scratch", "identity", "cores",
    "oom_kills_before", "started", "reaped",
}  # fmt: skip


class Spool:
    def __init__(self, home: ClusterFolder, host: str) -> None:
        self.home = home
        self.host = host
        self.path = Path(home.spool(host))
        self.shepherds = self.path / "shepherds"
        self.scripts = self.path / "scripts"
        self.journal = self.path / "ended"
        self.undelivered = self.path / "kept"
        self.meters = self.path / "meters"
        self.gpus = self.path / "gpus"
        self.lease = str(self.path / "lease")
        self.keeper_lock = self.path / "keeper.lock"
        self._format = self.path / "format"
        self._damaged = self.path / "damaged"
        self._damaged_in_place: dict[Path, str] = {}
        self._link = Path(home.runtime_link(host))

    def prepare(self) -> None:
        """Creates whatever is missing. Several processes may do so at once."""
        self.check_format()
        Path(self.home.path).mkdir(0o700, parents=True, exist_ok=True)
        Path(self.home.logs).mkdir(0o700, exist_ok=True)
        for folder in (self.path.parent, self.path, self.shepherds, self.scripts):
            folder.mkdir(0o700, exist_ok=True)

        with open(self.path / "id", "a+", opener=open_private) as identity:
            fcntl.flock(identity, fcntl.LOCK_EX)
            if not os.fstat(identity.fileno()).st_size:
                self._format.write_text(f"{FORMAT}\n")
                identity.write(secrets.token_hex(8))
            if not self.has_runtime():
                self._make_runtime()
        with suppress(AttributeError):
            del self._runtime_path

    def _make_runtime(self) -> None:
        try:
            base = tempfile.gettempdir()
        except FileNotFoundError:  # No temporary folder has room for a file, but sockets need none.
            base = "/tmp"
        if len(os.fsencode(base)) > _LONGEST_TEMPORARY_FOLDER or not base.isascii():
            base = "/tmp"
        if file_system_type(base) == "tmpfs" and os.access("/var/tmp", os.W_OK):
            base = "/var/tmp"  # Tasks' scratch files would otherwise count as their memory.
        folder = Path(tempfile.mkdtemp(prefix="rota-", dir=base))
        try:
            (folder / "spool").symlink_to(self.path)
            self._link.unlink(missing_ok=True)
            self._link.symlink_to(folder)
        except OSError:
            shutil.rmtree(folder, ignore_errors=True)
            raise

    @property
    def format(self) -> int:
        try:
            return int(self._format.read_text())
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return 1

    def check_format(self) -> None:
        if self._is_newer:
            raise Refused(
                f"a newer rota has used {self.path}, and this one cannot read what it left; "
                f"upgrade rota on {self.host}"
            )

    @property
    def _is_newer(self) -> bool:
        versions = (self.status(path.name).get("version", 1) for path in self.shepherds.glob("*"))
        return self.format > FORMAT or any(each > protocol.VERSION for each in versions)

    def upgrade_format(self) -> None:
        """The keeper calls this before it writes anything that an older release would misread."""
        self.check_format()
        if self.format < FORMAT:
            write_atomically(self._format, [b"%d\n" % FORMAT], sync=True)

    def quarantine(self, damaged: Path) -> bool:
        """Moves an unreadable file away, and changes the incarnation, since tasks may be lost.

        Returns False if the file had to stay where it is, as it may on a full disk.
        """
        tag = self._damaged_in_place.setdefault(damaged, secrets.token_hex(4))
        try:
            self._damaged.mkdir(0o700, exist_ok=True)
            with suppress(FileNotFoundError):
                damaged.rename(self._damaged / f"{damaged.name}-{tag}")
        except OSError:
            return False
        del self._damaged_in_place[damaged]
        return True

    def allow_other_users(self) -> None:
        """Lets other users reach the gateway and their own files, but list no folder."""
        home = Path(self.home.path)
        for folder in (home, self.path.parent, self.path, self.scripts, self.runtime):
            folder.chmod(folder.stat().st_mode | 0o011)

    def scratch_parent(self, identity: Identity | None) -> str:
        """Returns the folder in which the scratch folders of a user's tasks are made."""
        if identity is None:
            return self._runtime_path
        return _make_user_folder(identity, f"{self._runtime_path}/user-{identity[0]}")

    def is_own_scratch(self, path: str) -> bool:
        """After a reboot, another user may have taken the name of an earlier runtime folder."""
        is_named_for_us = os.path.basename(path).startswith(f"rota-{self.id}-")
        return is_named_for_us or path.startswith(f"{self._runtime_path}/")

    def undelivered_folder(self, identity: Identity | None) -> str:
        """Returns the folder for a user's outputs that could not be delivered."""
        self.undelivered.mkdir(exist_ok=True)
        self.undelivered.chmod(0o711)
        uid = identity[0] if identity else os.getuid()
        return _make_user_folder(identity, f"{self.undelivered}/{uid}")

    @cached_property
    def _runtime_path(self) -> str:
        return str(self.runtime)

    def has_runtime(self) -> bool:
        """The folder may have been removed and its name reused, or the spool may be a copy."""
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
    def query_socket(self) -> Path:
        return self.runtime / "enquiries.sock"  # A keeper of the last release listens there.

    @cached_property
    def id(self) -> str:
        return (self.path / "id").read_text()

    @property
    def incarnation(self) -> str:
        """Returns a value that changes whenever the spool may have lost track of a task.

        That is so after a reboot, because status files are not synced to disk, and after a status
        file or the journal has been damaged.
        """
        on_disk = (path.name[-8:] for path in self._damaged.glob("*"))
        tags = sorted([*on_disk, *self._damaged_in_place.values()])
        return "/".join([self.id, processes.boot_id(), *tags])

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
        """Says whether a task runs here, according to the shepherds' status files."""
        statuses = (self.status(path.name) for path in self.shepherds.glob("*"))
        boot = processes.boot_id()
        return any(each.get("boot") == boot and "result" not in each for each in statuses)

    def status(self, shepherd: str) -> Status:
        """Reads a shepherd's status once. It is empty if the read overlapped a write."""
        with suppress(OSError):
            return _parse((self.shepherds / shepherd).read_bytes()) or {}
        return {}

    def stable_status(self, shepherd: str) -> Status | None:
        """Reads a shepherd's status until two reads agree. Returns None if it is damaged."""
        path, last = self.shepherds / shepherd, None
        try:
            while (content := path.read_bytes()) != last:
                last = content
        except OSError:
            return None
        return _parse(content)

    def clean_up(self) -> None:
        """Removes what a stopped Ray has left, and the whole runtime folder if no task needs it."""
        if not self.has_runtime():
            return
        if self._is_newer or self.has_keeper or self.is_busy:
            shutil.rmtree(self.runtime / "ray", ignore_errors=True)
            Path(self.home.gateway_socket(self.host)).unlink(missing_ok=True)
        else:
            shutil.rmtree(self.runtime, ignore_errors=True)
            self._link.unlink()


def _parse(content: bytes) -> Status | None:
    if not any(content[:4]):
        return {}  # Nothing has been written yet.
    try:
        status: Status = protocol.first(content)
    except (ValueError, EOFError, TypeError, MemoryError):
        return None
    if not isinstance(status, dict):
        return None
    if (version := status.get("version", 1)) not in range(1, protocol.VERSION + 1):
        return status if isinstance(version, int) else None
    return status if status.keys() == {"shepherd"} or status.keys() >= _TASK_STATUS_KEYS else None


def _make_user_folder(identity: Identity | None, folder: str) -> str:
    with suppress(FileExistsError):
        os.mkdir(folder, 0o700)
        if identity is not None:
            os.chown(folder, *identity[:2])
    return folder
