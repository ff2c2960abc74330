"""Runs a few staging workers for each user, which read and write files with that user's rights."""

import asyncio
import json
import os
from asyncio import Semaphore
from asyncio.subprocess import PIPE, Process
from collections import defaultdict
from contextlib import AsyncExitStack, suppress

from msgspec.structs import replace

from rota.api.staging.stream_keys import new_stream_order
from rota.engine.background_tasks import in_background
from rota.node.keeper import framing
from rota.node.python_commands import python_command
from rota.node.spool import Spool
from rota.node.staging import encryption
from rota.node.staging.protocol import MAX_CONTENT_BYTES, AllowedPaths, StreamAccess, TransferFailed
from rota.node.user_identity import Identity, UnknownUser, identity_of
from rota.protocol.cluster_folder import open_private, replace_durably

_MOST_FOR_A_USER = 4
_IDLE_TIMEOUT = 30.0


class StagingWorkers:
    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._idle: dict[str, dict[Process, asyncio.TimerHandle]] = defaultdict(dict)
        self._semaphores = defaultdict[str, Semaphore](lambda: Semaphore(_MOST_FOR_A_USER))
        self._streams = defaultdict[str, Semaphore](lambda: Semaphore(_MOST_FOR_A_USER))

    def public_key(self, user: str) -> bytes:
        return encryption.public_key(self._private_key(user))

    def _private_key(self, user: str) -> bytes:
        """Derives every user's key from one secret, which never leaves this host."""
        path = self._spool.path / "transfer.key"
        if not path.exists():
            with open(path.with_suffix(".new"), "wb", opener=open_private) as draft:
                draft.write(os.urandom(32))
            replace_durably(draft.name, str(path))
        return encryption.private_key(path.read_bytes(), user)

    async def ask(self, user: str, paths: AllowedPaths, message: bytes) -> bytes:
        identity = await self._identity(user)
        header = self._header(user, identity, paths)
        async with self._semaphores[user]:
            worker = self._take_idle(user) or await _start_worker(identity)
            reply = await self._exchange(worker, header, len(message).to_bytes(4, "big"), message)
            self._keep_idle(user, worker)
            return reply

    async def open_stream(
        self, user: str, paths: AllowedPaths, address: str, is_for_outputs: bool
    ) -> StreamAccess | None:
        """Has a worker listen on `address`. Returns None if the user has too many streams.

        Streams are counted apart from other requests, so that they do not hold up the user's logs.
        """
        identity = await self._identity(user)
        if paths.is_superseded or self._streams[user].locked():
            return None
        async with AsyncExitStack() as place:
            await place.enter_async_context(self._streams[user])
            order = new_stream_order(address, is_for_outputs)
            header = self._header(user, identity, replace(paths, stream=order))
            worker = self._take_idle(user) or await _start_worker(identity)
            if not (port := await self._exchange(worker, header)):
                self._keep_idle(user, worker)
                raise TransferFailed(f"{self._spool.host} cannot open a stream")
            in_background(self._wait_for_stream(user, worker, place.pop_all()))
        return StreamAccess(address, int(port), order.certificate, order.password)

    async def _wait_for_stream(self, user: str, worker: Process, place: AsyncExitStack) -> None:
        async with place:
            with suppress(TransferFailed):
                await self._exchange(worker)
                self._keep_idle(user, worker)

    async def _identity(self, user: str) -> Identity | None:
        try:
            return await asyncio.to_thread(identity_of, user, self._spool.host)
        except UnknownUser as error:
            raise TransferFailed(str(error)) from None

    def _header(self, user: str, identity: Identity | None, paths: AllowedPaths) -> bytes:
        key = self._private_key(user) if paths.secret else b""
        kept = f"{self._spool.undelivered_folder(identity)}/{paths.id}"
        return framing.frame(replace(paths, key=key, kept=kept))

    async def _exchange(self, worker: Process, *parts: bytes) -> bytes:
        """Writes the parts to the worker, and returns its next frame."""
        assert worker.stdin is not None
        assert worker.stdout is not None
        try:
            worker.stdin.writelines(parts)
            return await framing.read_frame(worker.stdout)
        except (ConnectionError, asyncio.IncompleteReadError):
            raise TransferFailed(f"the rota process for files on {self._spool.host} died") from None

    def _keep_idle(self, user: str, worker: Process) -> None:
        loop = asyncio.get_running_loop()
        self._idle[user][worker] = loop.call_later(_IDLE_TIMEOUT, self._stop_idle, user, worker)

    def _take_idle(self, user: str) -> Process | None:
        while self._idle[user]:
            worker, timer = self._idle[user].popitem()
            timer.cancel()
            if worker.returncode is None:
                return worker
        return None

    def _stop_idle(self, user: str, worker: Process) -> None:
        del self._idle[user][worker]
        with suppress(ProcessLookupError):
            worker.kill()


async def _start_worker(identity: Identity | None) -> Process:
    return await asyncio.create_subprocess_exec(
        *python_command("rota.node.staging.worker"),
        json.dumps(identity),
        stdin=PIPE,
        stdout=PIPE,
        cwd="/",
        env={},
        limit=2 * MAX_CONTENT_BYTES,
    )
