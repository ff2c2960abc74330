"""Makes sure that a submission over HTTP becomes at most one job, however often it is sent.

The submission is stored with a token before it goes to the scheduler. If the gateway dies or the
scheduler does not answer, the scheduler's own store tells later what became of that token.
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
from rota.store.http_state import HttpState, PendingSubmission, job_for_token

_POLL_INTERVAL: Seconds = 600.0
_GIVEN_UP_AFTER: Seconds = 86400.0


class IdempotentSubmitter:
    def __init__(self, store: HttpState, store_reader: StoreReader) -> None:
        self._store, self._store_reader = store, store_reader

    async def send_once(
        self, name: str, user: str, body: bytes, send: Callable[[str], Awaitable[int]]
    ) -> None:
        """`send` takes a token and returns the job's id. A retry must have the same `body`."""
        token = secrets.token_hex(12)  # A retry gets the token of the first try instead.
        pending = self._store.reserve(PendingSubmission(name, user, body, token, time.time()))
        if pending is None or pending.body != body:
            raise Invalid(f"Job with submission_id {name} already exists. Please use another.")
        try:
            job = await send(pending.token)
        except Unreachable as error:
            raise Unreachable(
                f"{error}, and may still accept the job; to avoid a duplicate, "
                f"send the same request again with the submission_id {name}"
            ) from None
        except (Invalid, Refused):
            self._store.withdraw(pending)
            raise
        with suppress(StoreError):  # The job exists all the same, and `reconcile` finds it.
            self._store.confirm(pending, job)

    async def reconcile(self) -> None:
        """Looks up the submissions whose outcome is unknown in the scheduler's store."""
        with suppress(RotaError):  # They stay unknown, and the other jobs can still be listed.
            for pending in self._store.pending_submissions():
                job = await self._store_reader.read(job_for_token, pending.token)
                if job is not None:
                    self._store.confirm(pending, job)
                elif pending.sent_at < time.time() - _GIVEN_UP_AFTER:
                    self._store.withdraw(pending)

    async def watch(self) -> None:
        """Reconciles regularly, because the scheduler forgets a token after a day."""
        while True:
            await self.reconcile()
            await asyncio.sleep(_POLL_INTERVAL)
