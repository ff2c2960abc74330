"""Ending what is left of a task whose shepherd has died."""

import asyncio
import os
import signal
import time
from collections.abc import Collection
from contextlib import suppress
from typing import TYPE_CHECKING

from rota.node import processes
from rota.node.confine.cgroups import Group
from rota.node.keeper.child_processes import Children
from rota.node.processes import Process, ProcessIdentity
from rota.node.shepherd import protocol
from rota.node.shepherd.scratch_folder import removal, spare_of
from rota.node.spool import Spool

if TYPE_CHECKING:
    from rota.node.shepherd.protocol import Status

_PATIENCE = 5.0  # with processes that a file system does not let go
_FIRST_PAUSE, _LONGEST_PAUSE = 0.01, 0.2


async def kill_family(
    status: "Status", children: Children, seen: Collection[ProcessIdentity]
) -> None:
    """Find the task's processes in every way that there is.

    Any child of the keeper that is not among `children` is an orphan of a task. `seen` are the
    processes that are known to be this task's. `status` is empty if it could not be read.
    """
    if status and status["boot"] != processes.boot_id():
        return
    known, group = set(seen), status.get("cgroup")
    if status:
        with suppress(TimeoutError):
            known |= await asyncio.wait_for(asyncio.to_thread(_with_tmpdir, status), _PATIENCE)

    deadline, pause = time.monotonic() + _PATIENCE, _FIRST_PAUSE
    while time.monotonic() < deadline:
        await asyncio.sleep(pause)  # orphans change parents just after the shepherd's files close
        table = processes.everything()
        grouped = Group(*group).pids() if group else []
        roots = _session(status, table) + [
            each
            for each in table
            if each.pid in grouped
            or each.identity in known
            or (each.parent == os.getpid() and each.pid not in children)
        ]
        tree = processes.Tree(table)
        family = roots + [process for root in roots for process in tree.below(root.pid)]
        if not (alive := [process for process in family if process.state != b"Z"]):
            break
        for process in alive:
            process.signal(signal.SIGKILL)
        pause = min(2 * pause, _LONGEST_PAUSE)


async def write_last_line(status: "Status", children: Children, why: str) -> None:
    if path := status.get("error_file"):
        line = f'[ -f "$1" ] && exec 2>>"$1" || exit\n{protocol.LAST_LINE}'
        await _run_as_owner(["/bin/sh", "-c", line, why, path], status, children)


async def remove_scratch(status: "Status", children: Children, spool: Spool) -> None:
    if spool.is_own_scratch(status["scratch"]):
        await _run_as_owner(removal(status["scratch"]), status, children)


async def _run_as_owner(command: list[str], status: "Status", children: Children) -> None:
    owner = dict(zip(("user", "group", "extra_groups"), status["identity"] or (), strict=False))
    with suppress(OSError):
        _, done = children.spawn(command, env={"PATH": os.defpath}, **owner)
        await asyncio.wait([done], timeout=_PATIENCE)  # and then it goes on by itself


def remove_spares(status: "Status") -> None:
    for spare in (status.get("spare"), "scratch" in status and spare_of(status["scratch"])):
        if spare:
            with suppress(OSError):
                os.rmdir(spare)


def _with_tmpdir(status: "Status") -> set[ProcessIdentity]:
    """If the keeper died too, and before any sample, nothing else marks them as the task's."""
    variable = b"\0TMPDIR=" + os.fsencode(status["scratch"])
    found = set()
    for process in processes.everything():
        environment = b"\0" + processes.read(f"/proc/{process.pid}/environ")
        if variable + b"\0" in environment or variable + b"/" in environment:
            found.add(process.identity)
    return found


def _session(status: "Status", table: list[Process]) -> list[Process]:
    """The task leads a session, and its pid is not given out again while that has members."""
    if not status.get("pid"):
        return []
    earliest, latest = (int(moment * processes.TICKS_PER_SECOND) for moment in status["since_boot"])
    members = [process for process in table if process.session == status["pid"]]
    for process in members:
        is_leader = process.pid == status["pid"]
        if process.started < earliest or (is_leader and process.started > latest):
            return []
    return members
