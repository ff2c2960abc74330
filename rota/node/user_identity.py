"""Switches to the user that a task runs as, on hosts where rota runs as root.

A shepherd takes its task's identity only while it opens files and spawns. It is root in between,
so one shepherd serves every user, and no task can signal or inspect it.
"""

import os

Identity = tuple[int, int, tuple[int, ...]]  # a uid, a gid and supplementary groups

_current: Identity | None = None


class UnknownUser(Exception):
    pass


def identity_of(user: str, host: str) -> Identity | None:
    """Looks up a user's ids. Returns None if there is no need to switch users."""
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
    """Switches user for the length of a `with` block. The process must have only one thread."""

    def __init__(self, identity: Identity | None) -> None:
        self._identity = identity

    def __enter__(self) -> None:
        self._before = _current
        _become(self._identity)

    def __exit__(self, *_: object) -> None:
        _become(self._before)


def _become(identity: Identity | None) -> None:
    """The saved uid stays root's, so that we can switch back. An exec overwrites it."""
    global _current
    if identity != _current:
        uid, gid, groups = identity or (0, 0, ())
        os.setresuid(0, 0, 0)
        os.setgroups(groups)
        os.setresgid(gid, gid, gid)
        os.setresuid(uid, uid, 0)
        _current = identity
