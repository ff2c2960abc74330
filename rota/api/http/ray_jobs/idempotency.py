"""Making one job, and no more, of each submission that comes over HTTP.

The submission is written down with a token before the scheduler hears of it. If the gateway dies
or the scheduler is silent, the scheduler's own store tells later what became of that token.
"""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from rota.api.queries.store_reader import StoreReader
from rota.model.errors import Invalid, Refused, RotaError, Unreachable
from rota.model.units import Seconds
from rota.store.errors import StoreError
from rota.store.http_state import Sending, WebStore, job_made_by

_LOOK_EVERY: Seconds = 600.0
_GIVEN_UP_AFTER: Seconds = 86400.0


class Sendings:
    def __init__(self, store: WebStore, store_reader: StoreReader) -> None:
        self._store, self._store_reader = store, store_reader

    async def send_once(
        self, name: str, user: str, body: bytes, send: Callable[[str], Awaitable[int]]
    ) -> None:
        """`send` takes a token and gives the job's id. `body` is the same for each try."""
        sending = self._store.reserve(Sending(name, user, body, secrets.token_hex(12), time.time()))
        if sending is None or sending.body != body:
            raise Invalid(f"Job with submission_id {name} already exists. Please use another.")
        try:
            job = await send(sending.token)
        except Unreachable as error:
            raise Unreachable(
                f"{error}, and may yet take the job; to be sure of one job and no more, "
                f"send the same request again with the submission_id {name}"
            ) from None
        except (Invalid, Refused):
            self._store.withdraw(sending)
            raise
        with suppress(StoreError):  # the job is there all the same, and `settle` finds it
            self._store.confirm(sending, job)

    async def settle(self) -> None:
        with suppress(RotaError):  # what is in doubt stays so, and the rest can still be listed
            for sending in self._store.in_doubt():
                job = await self._store_reader.read(job_made_by, sending.token)
                if job is not None:
                    self._store.confirm(sending, job)
                elif sending.sent_at < time.time() - _GIVEN_UP_AFTER:
                    self._store.withdraw(sending)

    async def watch(self) -> None:
        """So that none stays in doubt until the scheduler has forgotten its token."""
        while True:
            await self.settle()
            await asyncio.sleep(_LOOK_EVERY)
