"""Describes a process's rights and limits, so that a command runs only in a server with the same.

Every command imports this module, so it uses only modules that are built into Python.
"""

import posix
from sys import byteorder

CREDENTIALS_SIZE = 12

_NAMESPACES = ("mnt", "user", "pid")  # The socket's name is only seen in one network namespace.
_RIGHTS = (b"Uid:", b"Gid:", b"Groups:", b"Cap", b"NoNewPrivs:", b"Seccomp", b"Cpus_allowed:")


def context_of(pid: int) -> bytes:
    """Returns a process's ids, capabilities, sandbox, namespaces, cgroup, limits and root.

    Landlock needs no entry: it keeps a process from reading the links of one outside its sandbox.
    """
    folder = f"/proc/{pid}"
    parts = [line for line in _read(f"{folder}/status").split(b"\n") if line.startswith(_RIGHTS)]
    parts += [posix.readlink(f"{folder}/ns/{name}").encode() for name in _NAMESPACES]
    parts += [_read(f"{folder}/cgroup"), _read(f"{folder}/limits")]
    root = posix.stat(f"{folder}/root")
    parts.append(
        b"%d %d %d" % (root.st_dev, root.st_ino, posix.getpriority(posix.PRIO_PROCESS, pid))
    )
    try:  # noqa: SIM105  (`contextlib` is slow to import)
        parts.append(_read(f"{folder}/attr/current"))
    except OSError:
        pass  # Only SELinux and AppArmor label processes.
    return b"\n".join(parts)


def is_own_user(credentials: bytes) -> bool:
    """`credentials` is the kernel's `struct ucred` for the other end of a socket."""
    return int.from_bytes(credentials[4:8], byteorder) == posix.getuid()


def has_context(credentials: bytes, context: bytes) -> bool:
    pid = int.from_bytes(credentials[:4], byteorder)
    try:
        return is_own_user(credentials) and context_of(pid) == context
    except OSError:
        return False


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.readall()
