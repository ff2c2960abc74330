"""Many jobs in few requests, each of which is one commit."""

from __future__ import annotations

import os

from rota.model.errors import Invalid, Refused, Unreachable
from rota.protocol import framing

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from rota.client.submit.submission import Submission
    from rota.protocol.connection import Gateway

_FULL_AT = 200 << 10  # bytes; the gateway reads a request of over 256K in a slower lane


class Sender:
    """Sends jobs in order, up to the first that fails, and knows which the cluster has taken."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self.taken: list[tuple[str, list[str]]] = []  # the id and the notes of each
        # The latest batch until its answer is known: its token, the jobs before it, and its own.
        self._unanswered: tuple[str, int, list[Submission]] | None = None

    @property
    def in_doubt(self) -> int:
        """How many more jobs the cluster may have taken."""
        return 0 if self._unanswered is None else len(self._unanswered[2])

    def send(self, submissions: Iterable[Submission]) -> None:
        try:
            for batch in _batches(submissions):
                self._send(batch)
        except Unreachable:
            raise
        except BaseException:
            # After an interrupt, the same token gets the same answer, and makes no second job.
            if self._unanswered is not None:
                try:  # noqa: SIM105 (contextlib is slow to import)
                    self._ask(self._gateway.impatient(), *self._unanswered)
                except (Invalid, Refused, Unreachable):
                    pass
            raise

    def _send(self, batch: list[Submission]) -> None:
        before = len(self.taken)
        self._unanswered = os.urandom(12).hex(), before, batch
        try:
            refusal = self._ask(self._gateway, *self._unanswered)
        except Invalid:  # the gateway has taken none of them, and does not say which is at fault
            if len(batch) == 1:
                raise
            for submission in batch:
                self._send([submission])
            return
        if refusal:
            raise framing.error_of(refusal["error"], refusal["message"])

    def _ask(
        self, gateway: Gateway, token: str, before: int, batch: list[Submission]
    ) -> dict[str, str] | None:
        """Gives the refusal of the first job that was not taken, if there is one."""
        try:
            reply = gateway.tell(
                "submit_many",
                b"".join(each.payload for each in batch),
                token=token,
                jobs=[
                    {"op": "submit", "token": str(at), **it.fields} for at, it in enumerate(batch)
                ],
                sizes=[len(each.payload) for each in batch],
            )
        except (Invalid, Refused):
            self._unanswered = None
            raise
        answers = zip(batch, reply["taken"], strict=False)
        self.taken[before:] = [
            (answer["id"], job.notes + answer["notes"]) for job, answer in answers
        ]
        self._unanswered = None
        refusal: dict[str, str] | None = reply["refusal"]
        return refusal


def _batches(submissions: Iterable[Submission]) -> Iterator[list[Submission]]:
    batch: list[Submission] = []
    size, failure = 0, None
    try:
        for submission in submissions:
            if submission.snapshot is not None:
                raise Invalid("--snapshot would copy the folder for each; submit them one by one")
            own = len(framing.encode(submission.fields)) + len(submission.payload)
            if batch and (size + own > _FULL_AT or len(batch) == framing.MOST_JOBS):
                yield batch
                batch, size = [], 0
            batch.append(submission)
            size += own
    except Exception as error:
        failure = error
    if batch:
        yield batch
    if failure is not None:
        raise failure
