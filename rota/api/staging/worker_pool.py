"""The porters of a gateway: a few processes for each user whose files are on the move."""

import asyncio
import json
import os
from asyncio.subprocess import PIPE, Process
from collections import defaultdict
from contextlib import suppress

from msgspec.structs import replace

from rota.model.errors import Refused
from rota.node import capabilities
from rota.node.helper_programs import python_running
from rota.node.keeper import framing
from rota.node.spool import Spool
from rota.node.staging import encryption
from rota.node.staging.protocol import LARGEST, Failed, Terms
from rota.node.user_identity import UnknownUser, identity_of
from rota.protocol.cluster_folder import private

_MOST_FOR_A_USER = 4
_DISMISS_AFTER = 30.0


class StagingWorkers:
    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._idle: dict[str, dict[Process, asyncio.TimerHandle]] = defaultdict(dict)
        self._turns: dict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(_MOST_FOR_A_USER)
        )

    def public_key(self, user: str) -> bytes:
        if not capabilities.has_encryption():
            raise Refused(f"--encrypt needs `pip install rota[transfer]` on {self._spool.host}")
        return encryption.public_key(self._private_key(user))

    def _private_key(self, user: str) -> bytes:
        """All come from one secret, which never leaves this host."""
        path = self._spool.path / "transfer.key"
        if not path.exists():
            with open(draft := path.with_suffix(".new"), "wb", buffering=0, opener=private) as file:
                file.write(os.urandom(32))
                os.fsync(file.fileno())
            draft.replace(path)
        return encryption.private_key(path.read_bytes(), user)

    async def ask(self, user: str, terms: Terms, parcel: bytes) -> bytes:
        try:
            identity = await asyncio.to_thread(identity_of, user, self._spool.host)
        except UnknownUser as error:
            raise Failed(str(error)) from None
        key = self._private_key(user) if terms.secret else b""
        terms = replace(terms, key=key, kept=f"{self._spool.kept_of(identity)}/{terms.id}")

        async with self._turns[user]:
            porter = self._take_idle(user) or await asyncio.create_subprocess_exec(
                *python_running("rota.node.staging.submit_side"),
                json.dumps(identity),
                stdin=PIPE,
                stdout=PIPE,
                cwd="/",
                env={},
                limit=2 * LARGEST,
            )
            assert porter.stdin is not None
            assert porter.stdout is not None
            try:
                porter.stdin.writelines(
                    [framing.frame(terms), len(parcel).to_bytes(4, "big"), parcel]
                )
                reply = await framing.read_frame(porter.stdout)
            except (ConnectionError, asyncio.IncompleteReadError):
                raise Failed(f"the rota process for files on {self._spool.host} died") from None
            timer = asyncio.get_running_loop().call_later(
                _DISMISS_AFTER, self._dismiss, user, porter
            )
            self._idle[user][porter] = timer
            return reply

    def _take_idle(self, user: str) -> Process | None:
        while self._idle[user]:
            porter, timer = self._idle[user].popitem()
            timer.cancel()
            if porter.returncode is None:
                return porter
        return None

    def _dismiss(self, user: str, porter: Process) -> None:
        del self._idle[user][porter]
        with suppress(ProcessLookupError):
            porter.kill()
