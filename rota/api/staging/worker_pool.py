"""Runs a few staging workers for each user, which read and write files with that user's rights."""

import asyncio
import json
import os
from asyncio import Semaphore
from asyncio.subprocess import PIPE, Process
from collections import defaultdict
from contextlib import suppress

from msgspec.structs import replace

from rota.node.keeper import framing
from rota.node.python_commands import python_command
from rota.node.spool import Spool
from rota.node.staging import encryption
from rota.node.staging.protocol import MAX_CONTENT_BYTES, AllowedPaths, TransferFailed
from rota.node.user_identity import UnknownUser, identity_of
from rota.protocol.cluster_folder import open_private, replace_durably

_MOST_FOR_A_USER = 4
_IDLE_TIMEOUT = 30.0


class StagingWorkers:
    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._idle: dict[str, dict[Process, asyncio.TimerHandle]] = defaultdict(dict)
        self._semaphores = defaultdict[str, Semaphore](lambda: Semaphore(_MOST_FOR_A_USER))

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
        host = self._spool.host
        try:
            identity = await asyncio.to_thread(identity_of, user, host)
        except UnknownUser as error:
            raise TransferFailed(str(error)) from None
        key = self._private_key(user) if paths.secret else b""
        kept = f"{self._spool.undelivered_folder(identity)}/{paths.id}"
        header = framing.frame(replace(paths, key=key, kept=kept))

        async with self._semaphores[user]:
            worker = self._take_idle(user) or await asyncio.create_subprocess_exec(
                *python_command("rota.node.staging.worker"),
                json.dumps(identity),
                stdin=PIPE,
                stdout=PIPE,
                cwd="/",
                env={},
                limit=2 * MAX_CONTENT_BYTES,
            )
            assert worker.stdin is not None
            assert worker.stdout is not None
            try:
                worker.stdin.writelines([header, len(message).to_bytes(4, "big"), message])
                reply = await framing.read_frame(worker.stdout)
            except (ConnectionError, asyncio.IncompleteReadError):
                raise TransferFailed(f"the rota process for files on {host} died") from None
            loop = asyncio.get_running_loop()
            self._idle[user][worker] = loop.call_later(_IDLE_TIMEOUT, self._stop_idle, user, worker)
            return reply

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
