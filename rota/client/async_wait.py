"""Waiting for a job on an event loop, with no thread held for it."""

import asyncio
from contextlib import closing, suppress

from rota.client.job import Job
from rota.client.record import Record
from rota.protocol import framing
from rota.protocol.connection import socket_path

_ROUND = 30.0


async def wait(job: Job) -> Record:
    # The blocking call has the last word, since it knows how to retry and what to raise.
    while not (await asyncio.to_thread(job.cluster.poll, [job.id], 0))[0]:
        with suppress(OSError, asyncio.IncompleteReadError):
            await _wait_one_round(job)
    return await asyncio.to_thread(job.record)


async def _wait_one_round(job: Job) -> None:
    reader, writer = await asyncio.open_unix_connection(socket_path(job.cluster.gateway.home))
    with closing(writer):
        request = {"version": framing.VERSION, "op": "wait", "ids": [job.id], "timeout": _ROUND}
        writer.write(framing.frame(framing.encode(request)))
        await reader.readexactly(framing.HEADER.size)
