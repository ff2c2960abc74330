"""Many jobs in few requests, each of which is one commit."""

from __future__ import annotations

from rota.model.errors import Invalid
from rota.protocol import frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from rota.client.submission import Submission
    from rota.protocol.connection import Gateway

_FULL_AT = 200 << 10  # bytes; the gateway reads a request of over 256K in a slower lane


def submit(gateway: Gateway, submissions: Iterable[Submission]) -> Iterator[tuple[str, list[str]]]:
    """The id and notes of each job up to the first that fails, and then that failure."""
    for batch in _batches(submissions):
        yield from _send(gateway, batch)


def _batches(submissions: Iterable[Submission]) -> Iterator[list[Submission]]:
    batch: list[Submission] = []
    size, failure = 0, None
    try:
        for submission in submissions:
            if submission.snapshot is not None:
                raise Invalid("--snapshot would copy the folder for each; submit them one by one")
            own = len(frames.encode(submission.fields)) + len(submission.payload)
            if batch and (size + own > _FULL_AT or len(batch) == frames.MOST_JOBS):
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


def _send(gateway: Gateway, batch: list[Submission]) -> Iterator[tuple[str, list[str]]]:
    try:
        reply = gateway.tell(
            "submit_many",
            b"".join(each.payload for each in batch),
            jobs=[{"op": "submit", "token": str(at), **it.fields} for at, it in enumerate(batch)],
            sizes=[len(each.payload) for each in batch],
        )
    except Invalid:  # the gateway has taken none of them, and does not say which is at fault
        if len(batch) == 1:
            raise
        for submission in batch:
            yield from _send(gateway, [submission])
        return
    for submission, answer in zip(batch, reply["taken"], strict=False):
        yield answer["id"], submission.notes + answer["notes"]
    if refusal := reply["refusal"]:
        raise frames.error_of(refusal["error"], refusal["message"])
