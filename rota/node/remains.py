"""Ending what is left of a task whose shepherd has died."""

import asyncio
import os
import signal
from collections.abc import Collection
from contextlib import suppress
from typing import TYPE_CHECKING

from rota.node import processes
from rota.node.cgroups import Group
from rota.node.children import Children
from rota.node.processes import Process
from rota.node.sampling import Identity
from rota.node.scratch import removal

if TYPE_CHECKING:
    from rota.node.notes import Status

_ROUNDS = 500
_PAUSE = 0.01


async def kill_family(status: "Status", children: Children, seen: Collection[Identity]) -> None:
    """Find the task's processes in every way that there is.

    Any child of the keeper that is not among `children` is an orphan of a task. `seen` are the
    processes of the latest sample.
    """
    is_this_boot = status["boot"] == processes.boot_id()
    for _ in range(_ROUNDS if is_this_boot else 0):
        await asyncio.sleep(_PAUSE)  # orphans change parents just after the shepherd's files close
        table = processes.everything()
        grouped = Group(*status["cgroup"]).pids() if status["cgroup"] else []
        roots = _session(status, table) + [
            each
            for each in table
            if each.pid in grouped
            or each.identity in seen
            or (each.parent == os.getpid() and each.pid not in children)
        ]
        tree = processes.Tree(table)
        family = roots + [process for root in roots for process in tree.below(root.pid)]
        if not (alive := [process for process in family if process.state != b"Z"]):
            break
        for process in alive:
            process.signal(signal.SIGKILL)
    owner = dict(zip(("user", "group", "extra_groups"), status["identity"] or (), strict=False))
    with suppress(OSError):
        await children.spawn(removal(status["scratch"]), env={"PATH": os.defpath}, **owner)[1]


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


def kill_shepherd(pid: int, name: str) -> None:
    process = processes.find(pid)
    if process is not None and name.encode() in processes.read(f"/proc/{pid}/cmdline"):
        process.signal(signal.SIGKILL)
