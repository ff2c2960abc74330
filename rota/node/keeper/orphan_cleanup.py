"""Kills the processes, and removes the scratch folder, of a task whose shepherd has died."""

import asyncio
import os
import signal
import time
from contextlib import suppress

from rota.model.messages.host_orders import Start
from rota.model.messages.host_reports import HOST_FAULT, Ended
from rota.node import processes
from rota.node.confine.cgroups import Cgroup
from rota.node.keeper.child_processes import ChildProcesses
from rota.node.processes import Process, ProcessIdentity
from rota.node.shepherd import protocol
from rota.node.shepherd.message_types import Outcome, Status
from rota.node.shepherd.scratch_folder import removal_command, spare_of
from rota.node.spool import Spool
from rota.node.tasks import exit_reports

_TIMEOUT = 5.0  # Processes may be stuck on a file system that hangs.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.01, 0.2


class OrphanCleanup:
    def __init__(self, spool: Spool, children: ChildProcesses) -> None:
        self._spool, self._children = spool, children

    async def end_task(
        self, order: Start, status: Status, outcome: Outcome | None, known: set[ProcessIdentity]
    ) -> Ended:
        """`outcome` is given if the shepherd was killed because it hung on the task's files."""
        if status.get("attempt") != order.attempt:
            why = f"a rota process on {self._spool.host} died before it could start the task"
            return exit_reports.not_started(order, HOST_FAULT, why)
        if "result" in status:
            return exit_reports.ended(order, status["result"])
        report = exit_reports.shepherd_lost(order, status, self._spool.host)
        if outcome is not None:
            report = exit_reports.shepherd_hung(order, status, outcome)
        await self.kill_processes(status, known)
        if outcome is None and report.cause is not None and (log := status.get("error_file")):
            line = f'[ -f "$1" ] && exec 2>>"$1" || exit\n{protocol.LAST_LINE}'
            await self._run_as_owner(["/bin/sh", "-c", line, report.cause.message, log], status)
        if self._spool.is_own_scratch(status["scratch"]):
            await self._run_as_owner(removal_command(status["scratch"]), status)
        return report

    async def kill_processes(self, status: Status, known: set[ProcessIdentity]) -> None:
        """Kills the `known` processes of a task, and those found by session, cgroup or TMPDIR.

        It also kills any child of the keeper that the keeper did not start, since that can only be
        an orphan of a task. `status` is empty if it could not be read.
        """
        if status and status["boot"] != processes.boot_id():
            return
        group = Cgroup(*fields) if (fields := status.get("cgroup")) else None
        if group is not None:
            group.kill()
        if status:
            with suppress(TimeoutError):
                async with asyncio.timeout(_TIMEOUT):
                    known |= await asyncio.to_thread(_with_tmpdir, status)

        deadline, pause = time.monotonic() + _TIMEOUT, _FIRST_PAUSE
        while time.monotonic() < deadline:
            await asyncio.sleep(pause)  # Orphans get their new parent after the socket closes.
            everything = processes.all_processes()
            grouped = group.pids() if group else set()
            roots = _session(status, everything)
            for each in everything:
                is_orphan = each.parent == os.getpid() and each.pid not in self._children
                if is_orphan or each.pid in grouped or each.identity in known:
                    roots.append(each)
            table = processes.ProcessTable(everything)
            tree = roots + [each for root in roots for each in table.take_descendants(root.pid)]
            if not (alive := [process for process in tree if process.state != b"Z"]):
                break
            for process in alive:
                process.signal(signal.SIGKILL)
            pause = min(2 * pause, _LONGEST_PAUSE)

    async def _run_as_owner(self, command: list[str], status: Status) -> None:
        ids = dict(zip(("user", "group", "extra_groups"), status["identity"] or (), strict=False))
        with suppress(OSError):
            _, done = self._children.spawn(command, env={"PATH": os.defpath}, **ids)
            await asyncio.wait([done], timeout=_TIMEOUT)  # After that, it is left to finish.


def remove_spares(status: Status) -> None:
    for spare in (status.get("spare"), "scratch" in status and spare_of(status["scratch"])):
        if spare:
            with suppress(OSError):
                os.rmdir(spare)


def _with_tmpdir(status: Status) -> set[ProcessIdentity]:
    """If the keeper died too, before any sample, only TMPDIR identifies the task's processes."""
    variable = b"\0TMPDIR=" + os.fsencode(status["scratch"])
    found = set()
    for process in processes.all_processes():
        environment = b"\0" + processes.read(f"/proc/{process.pid}/environ")
        if variable + b"\0" in environment or variable + b"/" in environment:
            found.add(process.identity)
    return found


def _session(status: Status, table: list[Process]) -> list[Process]:
    """The task leads a session, and its pid is not reused while that session has members."""
    if not status.get("pid"):
        return []
    earliest, latest = (int(moment * processes.TICKS_PER_SECOND) for moment in status["since_boot"])
    members = [process for process in table if process.session == status["pid"]]
    for process in members:
        is_leader = process.pid == status["pid"]
        if process.started < earliest or (is_leader and process.started > latest):
            return []
    return members
