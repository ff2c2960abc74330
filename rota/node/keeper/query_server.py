"""Answers a gateway's queries about running tasks, on the keeper's second socket.

Each connection carries one query and its answer.
"""

import asyncio
import os
from contextlib import closing, suppress

from msgspec import Struct, msgpack

from rota.model.cluster.usage import ProcessTree, ProcessView
from rota.model.errors import Refused, Unreachable
from rota.node import processes
from rota.node.keeper import framing
from rota.node.keeper.shepherd_pool import ShepherdPool
from rota.node.spool import Spool
from rota.node.usage.adopted_processes import Adoptions, report_rate
from rota.node.usage.monitor import TaskMonitor
from rota.node.usage.sampler import Member, Sample

_TIMEOUT = 5.0
_LONGEST_COMMAND = 300


class Inspect(Struct, tag=True):
    attempts: list[int]


class Charge(Struct, tag=True):
    """Charges a task for a process, or else for a number of busy CPUs."""

    attempt: int
    pid: int | None = None
    cpus: float = 0.0


Query = Inspect | Charge


async def ask(spool: Spool, query: Query) -> list[ProcessTree]:
    try:
        async with asyncio.timeout(_TIMEOUT):
            reader, writer = await asyncio.open_unix_connection(spool.query_socket)
            with closing(writer):
                writer.write(framing.frame(query))
                answer = msgpack.decode(
                    await framing.read_frame(reader), type=list[ProcessTree] | str
                )
    except (OSError, asyncio.IncompleteReadError):
        raise Unreachable(f"the keeper of host {spool.host} does not answer") from None
    if isinstance(answer, str):
        raise Refused(answer)
    return list(answer)


class QueryServer:
    def __init__(self, pool: ShepherdPool, monitor: TaskMonitor) -> None:
        self._pool = pool
        self._monitor = monitor
        self._adoptions = Adoptions()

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
        if isinstance(query, Charge):
            await monitor.sample_tasks([query.attempt])
            self._charge(query)
            return []
        await monitor.sample_tasks(query.attempts)
        meters, samples = monitor.meters, monitor.samples
        sampled = [attempt for attempt in query.attempts if attempt in samples]
        return [
            ProcessTree(meters[key].live, _views(samples[key]), meters[key].curve)
            for key in sampled
        ]

    def _charge(self, charge: Charge) -> None:
        meters = self._monitor.meters
        if charge.attempt not in self._monitor.samples or charge.attempt not in self._pool.busy:
            raise Refused("the task is not running")
        meter = meters[charge.attempt]
        if charge.pid is None:
            report_rate(meter, charge.cpus)
        else:
            taken = {shepherd.pid for shepherd in self._pool.busy.values()}
            taken |= {pid for each in meters.values() for pid in each.adopted_pids()}
            shepherd = self._pool.busy[charge.attempt].pid
            identity = self._monitor.samples[charge.attempt].status.get("identity")
            uid = identity[0] if identity else os.getuid()
            self._adoptions.adopt(meter, shepherd, charge.pid, uid, taken)
        self._monitor.save()


def _views(sample: Sample) -> list[ProcessView]:
    leader, own = sample.status.get("pid", 0), len(sample.tree)
    return [_view(member, leader, at >= own) for at, member in enumerate(sample.all_processes)]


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
