"""A cluster's folder: how it is found, and what lies where in it."""

import fcntl
import os
import struct
from io import FileIO

_WHOLE_FILE = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)


def this_host() -> str:
    return os.uname().nodename


class Home:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.path.abspath(os.path.expanduser(path))
        self.store = os.path.join(self.path, "rota.db")
        self.token = os.path.join(self.path, "ray-token")
        self.logs = os.path.join(self.path, "logs")
        self.ray_facts = os.path.join(self.path, "ray.json")
        self.lock = os.path.join(self.path, "running.lock")

    @classmethod
    def find(cls) -> "Home":
        return cls(os.environ.get("ROTA_HOME") or _personal_path())

    @property
    def is_personal(self) -> bool:
        return self.path == os.path.abspath(_personal_path())

    def spool(self, host: str) -> str:
        return os.path.join(self.path, "hosts", host)

    def runtime_link(self, host: str) -> str:
        """A link to a folder with a short path, since a socket's may have only 107 bytes."""
        return os.path.join(self.spool(host), "run")

    def gateway_socket(self, host: str) -> str:
        return os.path.join(os.readlink(self.runtime_link(host)), "gateway.sock")

    def claim(self) -> FileIO:
        """Take the lock that marks the cluster as running. It lasts while a copy is open."""
        lock = FileIO(self.lock, "a")
        fcntl.fcntl(lock, fcntl.F_OFD_SETLK, _WHOLE_FILE)
        return lock

    @property
    def is_running(self) -> bool:
        try:
            with open(self.lock, "rb") as file:
                holder = fcntl.fcntl(file, fcntl.F_OFD_GETLK, _WHOLE_FILE)
        except (FileNotFoundError, NotADirectoryError):
            return False
        return bool(struct.unpack_from("h", holder)[0] != fcntl.F_UNLCK)


def _personal_path() -> str:
    """One for each host name, because a home folder may be shared by many machines."""
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return os.path.join(state, "rota", this_host())
