"""Whom a task runs as, where rota is root.

A shepherd takes its task's identity only while it opens files and spawns. It is root in between,
so one shepherd serves every user, and no task can signal or inspect it.
"""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rota.node.shepherd.protocol import Identity

_current: Identity | None = None


class UnknownUser(Exception):
    pass


def identity_of(user: str, host: str) -> Identity | None:
    """None if there is nobody to change to."""
    if os.getuid() != 0 or user in ("", "root"):
        return None
    import pwd

    try:
        account = pwd.getpwnam(user)
    except KeyError:
        raise UnknownUser(f"host {host} has no account {user}") from None
    if account.pw_uid == 0:
        raise UnknownUser(f"on host {host}, the account {user} is root")
    return account.pw_uid, account.pw_gid, tuple(os.getgrouplist(user, account.pw_gid))


class ActingAs:
    """Only for a process with one thread."""

    def __init__(self, identity: Identity | None) -> None:
        self._identity = identity

    def __enter__(self) -> None:
        self._before = _current
        _become(self._identity)

    def __exit__(self, *_: object) -> None:
        _become(self._before)


def _become(identity: Identity | None) -> None:
    """The saved id stays root's, which is the way back. An exec overwrites it."""
    global _current
    if identity != _current:
        uid, gid, groups = identity or (0, 0, ())
        os.setresuid(0, 0, 0)
        os.setgroups(groups)
        os.setresgid(gid, gid, gid)
        os.setresuid(uid, uid, 0)
        _current = identity
