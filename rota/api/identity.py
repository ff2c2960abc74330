"""Identifies the user at the other end of a socket. Only the kernel is believed, not a request."""

import grp
import os
import pwd
import socket
import struct
from array import array
from contextlib import suppress

from rota.model.errors import Refused
from rota.model.users import Caller
from rota.node import processes
from rota.node.keeper.shepherd_pool import is_shepherd
from rota.protocol.cluster_folder import user_name
from rota.protocol.deployment import Deployment

_SO_PEERGROUPS = 59
_MOST_FROM_KERNEL = 1024  # Python's getsockopt takes no more bytes than this.


def identify(connection: socket.socket, deployment: Deployment) -> Caller:
    _, uid, gid = _credentials(connection)
    name = user_name(uid)
    if uid == os.getuid():
        return _cluster_owner(deployment, _groups(connection, name, gid))
    if not deployment.is_shared:
        raise Refused(f"this cluster serves only {deployment.starter}, and not {name}")
    if name == str(uid):
        raise Refused(f"the user id {uid} has no account on this host")
    return Caller(name, _groups(connection, name, gid))


def shepherd_of(connection: socket.socket) -> int | None:
    """If the caller is a process of a task, returns the pid of that task's shepherd."""
    pid, _, _ = _credentials(connection)
    process = processes.find(pid)
    while process is not None and process.parent > 1:
        if is_shepherd(process.parent):
            return process.parent
        process = processes.find(process.parent)
    return None


def _credentials(connection: socket.socket) -> tuple[int, ...]:
    """Returns the caller's pid, uid and gid."""
    return struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))


def caller_named(user: str, deployment: Deployment) -> Caller:
    """Describes the holder of a token, with the groups that their account has now."""
    groups: frozenset[str] = frozenset()
    try:
        groups = _names(os.getgrouplist(user, pwd.getpwnam(user).pw_gid))
    except KeyError:
        if user != deployment.starter:
            raise Refused(f"{user} has no account on {deployment.head}") from None
    if user == deployment.starter:
        return _cluster_owner(deployment, groups)
    return Caller(user, groups)


def _cluster_owner(deployment: Deployment, groups: frozenset[str]) -> Caller:
    return Caller(deployment.starter, groups, True, is_shared_root=deployment.runs_as_submitters)


def _groups(connection: socket.socket, user: str, gid: int) -> frozenset[str]:
    try:
        packed = connection.getsockopt(socket.SOL_SOCKET, _SO_PEERGROUPS, _MOST_FROM_KERNEL)
        gids = list(array("I", packed))
    except OSError:
        gids = os.getgrouplist(user, gid)
    return _names([gid, *gids])


def _names(gids: list[int]) -> frozenset[str]:
    names = set()
    for each in set(gids):
        with suppress(KeyError):
            names.add(grp.getgrgid(each).gr_name)
    return frozenset(names)
