"""Finds a cluster's folder (ROTA_HOME), and names the files, sockets and locks in it."""

from __future__ import annotations

import _socket
import json
import os
import struct
from io import FileIO, IOBase

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

NODE_HOME = "ROTA_NODE_HOME"  # On a Ray node, this variable names the folder for rota's files.


def this_host() -> str:
    return _socket.gethostname()


def user_name(uid: int) -> str:
    """Returns the account's name, or its number if this host does not know the account."""
    import pwd

    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:  # Containers often run under an id that has no name.
        return str(uid)


def this_user() -> str:
    return user_name(os.getuid())


def open_private(path: str, flags: int) -> int:
    """An opener for `open` that shuts out other users, who could otherwise hold a lock file."""
    return os.open(path, flags, 0o600)


def replace_durably(draft: str, path: str) -> None:
    """Renames a file so that, even after a power cut, `path` is the old file or all of the new."""
    sync(draft)
    os.replace(draft, path)
    sync(os.path.dirname(os.path.abspath(path)))


def sync(path: str | bytes) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def shared_path() -> str:
    """Returns the shared cluster's path. Only root can create it, so no user can fake one."""
    return os.environ.get("ROTA_SHARED_HOME") or "/var/lib/rota"


def state_folder() -> str:
    """Returns the folder in which rota keeps this user's own files."""
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return os.path.join(state, "rota")


class ClusterFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.path.abspath(os.path.expanduser(path))
        self.store = os.path.join(self.path, "rota.db")
        self.web_store = os.path.join(self.path, "web.db")
        self.web_certificate = os.path.join(self.path, "web-certificate.pem")
        self.web_key = os.path.join(self.path, "web-key.pem")
        self.idle_marker = os.path.join(self.path, "dozing")  # left by a stop for idleness
        self.token = os.path.join(self.path, "ray-token")
        self.logs = os.path.join(self.path, "logs")
        # The folder may be on a file server, so each machine has these for itself.
        self.host_folder = self.spool(this_host())
        self.ray_info_file = os.path.join(self.host_folder, "ray.json")
        self.plan_file = os.path.join(self.host_folder, "plan.json")

    @classmethod
    def find(cls) -> ClusterFolder:
        """Returns ROTA_HOME, or else the machine's shared cluster, or else the personal one."""
        if path := os.environ.get("ROTA_HOME"):
            return cls(path)
        if os.path.isdir(shared := shared_path()):
            return cls(os.path.realpath(shared))
        return cls.personal()

    @classmethod
    def personal(cls) -> ClusterFolder:
        """Each host has its own personal cluster, because machines may share a home folder."""
        return cls(os.path.join(state_folder(), this_host()))

    @property
    def is_personal(self) -> bool:
        return self.path == self.personal().path

    def make_shared(self) -> None:
        """Makes this the machine's shared cluster, unless another one still has that role."""
        if not os.path.isdir(shared := shared_path()):
            if os.path.islink(shared):
                os.unlink(shared)
            os.symlink(self.path, shared)

    @property
    def plan(self) -> dict[str, Any]:
        """The options with which the cluster was last started on this machine."""
        try:
            with open(self.plan_file) as file:
                return dict(json.load(file))
        except (OSError, ValueError):
            return {"mode": "local"}

    def save_plan(self, plan: Mapping[str, object]) -> None:
        os.makedirs(self.host_folder, 0o700, exist_ok=True)
        with open(f"{self.plan_file}.{os.getpid()}", "w") as file:
            json.dump(plan, file)
        os.chmod(file.name, 0o644)
        replace_durably(file.name, self.plan_file)

    @property
    def is_member(self) -> bool:
        """Whether the cluster's head is on another machine or in another folder."""
        return self.plan["mode"] in ("join", "node")

    def spool(self, host: str) -> str:
        return os.path.join(self.path, "hosts", host)

    def runtime_link(self, host: str) -> str:
        """Names a link to a folder with a short path. A socket's path is limited to 107 bytes."""
        return os.path.join(self.spool(host), "run")

    def gateway_socket(self, host: str) -> str:
        return os.path.join(os.readlink(self.runtime_link(host)), "gateway.sock")

    def local_gateways(self) -> list[str]:
        """Lists the gateway sockets on this machine, whatever their hosts are called."""
        hosts = os.path.join(self.path, "hosts")
        try:
            names = [this_host(), *sorted(os.listdir(hosts))]
        except OSError:
            names = [this_host(), self.plan.get("name") or this_host()]
        links = (name for name in names if os.path.islink(self.runtime_link(name)))
        return [path for path in map(self.gateway_socket, links) if os.path.exists(path)]

    @property
    def lock(self) -> str:
        return os.path.join(self.host_folder if self.is_member else self.path, "running.lock")

    def lock_as_running(self) -> FileIO:
        """Takes the lock that marks the cluster as running. It is held while any copy is open."""
        lock = FileIO(self.lock, "a", opener=open_private)
        _write_lock(lock, is_test=False)
        return lock

    @property
    def is_running(self) -> bool:
        """Whether the cluster's supervisor is alive."""
        try:
            with open(self.lock, "rb") as file:
                return _write_lock(file, is_test=True)
        except (FileNotFoundError, NotADirectoryError):
            return False
        except PermissionError:  # it is another user's
            return bool(self.local_gateways())


def _write_lock(file: IOBase, *, is_test: bool) -> bool:
    """Takes the lock on a whole file, or only tests it. Returns whether anybody holds it."""
    import fcntl  # A client of a remote cluster may be on a system that has none.

    flock = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)
    holder = fcntl.fcntl(file, fcntl.F_OFD_GETLK if is_test else fcntl.F_OFD_SETLK, flock)
    return bool(struct.unpack_from("h", holder)[0] != fcntl.F_UNLCK)
