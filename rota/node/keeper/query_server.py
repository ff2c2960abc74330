"""Answers a gateway's queries about running tasks, on the keeper's second socket.

Each connection carries one query and its answer. A query inspects tasks' process trees, or charges
a task for usage outside its tree: that of an adopted process, or a reported CPU rate. A third kind
lets a step into a task.
"""

import asyncio
import os
import time
from contextlib import closing, suppress

from msgspec import Struct, msgpack

from rota.model.cluster.usage import ProcessTree, ProcessView
from rota.model.errors import Refused, Unreachable
from rota.node import processes
from rota.node.keeper import framing
from rota.node.keeper.shepherd_pool import ShepherdPool
from rota.node.processes import ProcessIdentity, number_after
from rota.node.python_commands import python_command
from rota.node.spool import Spool
from rota.node.steps.messages import step_channel
from rota.node.usage.monitor import TaskMonitor
from rota.node.usage.sampler import Member, Sample, measure
from rota.node.usage.task_meter import Adoption, counters

_TIMEOUT = 5.0
_LONGEST_COMMAND = 300
_EITHER_OR = "a task's outside usage is counted by pid or by its reports, and not both ways"


class Inspect(Struct, tag=True):
    attempts: list[int]


class Charge(Struct, tag=True):
    """Charges a task for a process, or else for a number of busy CPUs."""

    attempt: int
    pid: int | None = None
    cpus: float = 0.0


class ServeStep(Struct, tag=True):
    """Has a task's shepherd start the server of a step, unless it has done so already."""

    attempt: int
    number: int


Query = Inspect | Charge | ServeStep


async def ask(spool: Spool, query: Query) -> list[ProcessTree]:
    try:
        async with asyncio.timeout(_TIMEOUT):
            reader, writer = await asyncio.open_unix_connection(spool.query_socket)
            with closing(writer):
                writer.write(framing.frame(query))
                reply = await framing.read_frame(reader)
    except (OSError, asyncio.IncompleteReadError):
        raise Unreachable(f"the keeper of host {spool.host} does not answer") from None
    if isinstance(answer := msgpack.decode(reply, type=list[ProcessTree] | str), str):
        raise Refused(answer)
    return list(answer)


class QueryServer:
    def __init__(self, pool: ShepherdPool, monitor: TaskMonitor) -> None:
        self._pool = pool
        self._monitor = monitor
        self._charged: set[ProcessIdentity] = set()  # the processes that some task has adopted

    async def serve_connection(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
            query = msgpack.decode(await framing.read_frame(reader), type=Query)
            try:
                writer.write(framing.frame(await self._answer(query)))
            except Refused as refusal:
                writer.write(framing.frame(str(refusal)))
            await writer.drain()

    async def _answer(self, query: Query) -> list[ProcessTree]:
        monitor = self._monitor
        if isinstance(query, ServeStep):
            self._serve_step(query)
            return []
        if isinstance(query, Charge):
            await monitor.sample_tasks([query.attempt])
            self._charge(query)
            return []
        await monitor.sample_tasks(query.attempts)
        return [
            ProcessTree(monitor.meters[key].live, _views(sample), monitor.meters[key].curve)
            for key in query.attempts
            if (sample := monitor.samples.get(key))
        ]

    def _serve_step(self, query: ServeStep) -> None:
        if (shepherd := self._pool.busy.get(query.attempt)) is None:
            raise Refused("the task is not running")
        if shepherd.is_suspended:
            raise Refused("the task is suspended")
        channel = step_channel(query.attempt, query.number)
        words = [*python_command("rota.node.steps.server"), channel]
        shepherd.send(("start_helper", list(map(os.fsencode, words))))

    def _charge(self, charge: Charge) -> None:
        if charge.attempt not in self._monitor.samples or charge.attempt not in self._pool.busy:
            raise Refused("the task is not running")
        meter = self._monitor.meters[charge.attempt]
        if charge.pid is not None:
            self._adopt(charge.attempt, charge.pid)
        elif meter.adoptions:
            raise Refused(_EITHER_OR)
        else:  # The rate applies from the latest sample on, and replaces any earlier rate.
            meter.reported_cpus = charge.cpus
        self._monitor.save()

    def _adopt(self, attempt: int, pid: int) -> None:
        meters, busy = self._monitor.meters, self._pool.busy
        meter, shepherd = meters[attempt], busy[attempt].pid
        identity = self._monitor.samples[attempt].status.get("identity")
        process, status = processes.find(pid), processes.read(f"/proc/{pid}/status")
        is_process = number_after(status, b"\nTgid:") == pid  # /proc has entries for threads too.
        if process is None or process.state == b"Z" or not is_process:
            raise Refused(f"there is no process {pid} on this host")
        if number_after(status, b"\nUid:") != (identity[0] if identity else os.getuid()):
            raise Refused(f"process {pid} is another user's")
        if meter.reported_cpus:
            raise Refused(_EITHER_OR)

        above = {pid, *processes.ancestors(process)}
        if above & {shepherd, *meter.adopted_pids()} and pid != shepherd:
            return  # It is counted already.
        below = processes.descendants(pid)
        taken = {os.getpid(), *(each.pid for each in busy.values())}
        taken |= {adopted for each in meters.values() for adopted in each.adopted_pids()}
        if taken & {*above, *(each.pid for each in below)}:
            raise Refused(f"process {pid}, or one above or below it, belongs to a job or to rota")

        # Its past usage is charged only if it can have been started for this task alone.
        age = time.clock_gettime(time.CLOCK_BOOTTIME) - process.started / processes.TICKS_PER_SECOND
        self._charged = {each for each in self._charged if processes.find(each[0]) is not None}
        is_new = age <= time.monotonic() - meter.started and process.identity not in self._charged
        members = [] if is_new else measure([process, *below], {})
        meter.adoptions.append(Adoption(pid, process.started, counters(members)))
        self._charged.add(process.identity)


def _views(sample: Sample) -> list[ProcessView]:
    leader, own = sample.status.get("pid", 0), len(sample.tree)
    views = [_view(member, leader, at >= own) for at, member in enumerate(sample.all_processes)]
    if sample.status["reaped"]["suspended_since"] is not None:
        for view in views[:own]:  # Linux shows a frozen process as sleeping.
            view.state = "T" if view.state == "S" else view.state
    return views


def _view(member: Member, leader: int, adopted: bool) -> ProcessView:
    process = member.process
    words = processes.read(f"/proc/{process.pid}/cmdline").rstrip(b"\0").replace(b"\0", b" ")
    return ProcessView(
        pid=process.pid,
        parent=process.parent,
        state=process.state.decode(),
        foreground=not adopted and process.is_foreground(leader),
        adopted=adopted,
        threads=process.thread_count,
        nice=process.nice,
        cpu_seconds=process.user_cpu + process.system_cpu,
        rss=member.rss,
        command=(words or b"[%s]" % process.name)[:_LONGEST_COMMAND].decode(errors="replace"),
    )
