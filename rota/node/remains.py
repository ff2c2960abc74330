"""Ending what is left of a task whose shepherd has died."""

import asyncio
import os
import signal
from collections.abc import Container
from typing import TYPE_CHECKING

from rota.node import processes
from rota.node.processes import Process

if TYPE_CHECKING:
    from rota.node.notes import Status

_ROUNDS = 500
_PAUSE = 0.01


async def kill_family(status: "Status", spared: Container[int]) -> None:
    """`spared` are the keeper's own children; any other child of it is an orphan of a task."""
    for _ in range(_ROUNDS):
        await asyncio.sleep(_PAUSE)  # orphans change parents just after the shepherd's files close
        table = processes.everything()
        roots = _session(status, table)
        roots += [each for each in table if each.parent == os.getpid() and each.pid not in spared]
        family = roots + processes.descendants([root.pid for root in roots], table)
        alive = [process for process in family if process.state != b"Z"]
        if not alive:
            return
        for process in alive:
            process.signal(signal.SIGKILL)


def _session(status: "Status", table: list[Process]) -> list[Process]:
    """The task leads a session, and its pid is not given out again while that has members."""
    if not status.get("pid") or status.get("boot") != processes.boot_id():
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
