"""Waits until jobs have settled, which means that each has ended or is in the `error` state."""

import time

from rota.client.record import Record
from rota.protocol import framing
from rota.protocol.connection import GatewayClient, socket_path

_LONGEST_POLL = 30.0  # the time that one request waits at the gateway
_ASK_REMOTE_EVERY = 1.0


def wait(gateway: GatewayClient, ids: list[str], timeout: float) -> tuple[bool, list[Record]]:
    """Returns whether all the jobs have settled within the timeout, and their records."""
    deadline = time.monotonic() + timeout
    while True:
        left = max(deadline - time.monotonic(), 0.0)
        reply = gateway.query("wait", ids=ids, timeout=min(left, _LONGEST_POLL))
        if reply["settled"] or time.monotonic() >= deadline:
            return reply["settled"], [Record(fields) for fields in reply["jobs"]]


async def wait_async(gateway: GatewayClient, job: str) -> Record:
    """Waits on an event loop, without holding a thread while the job runs."""
    import asyncio
    from contextlib import closing, suppress

    request = {"version": framing.VERSION, "op": "wait", "ids": [job], "timeout": _LONGEST_POLL}
    # The blocking call decides when the wait is over, since it handles retries and errors.
    while not (await asyncio.to_thread(wait, gateway, [job], 0))[0]:
        if gateway.is_remote:
            await asyncio.sleep(_ASK_REMOTE_EVERY)
            continue
        with suppress(OSError, asyncio.IncompleteReadError):
            reader, writer = await asyncio.open_unix_connection(socket_path(gateway.home))
            with closing(writer):
                writer.write(framing.frame(framing.encode(request)))
                await reader.readexactly(framing.HEADER.size)
    return Record(await asyncio.to_thread(gateway.query, "show", id=job))
