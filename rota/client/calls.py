"""What passes between an executor and its workers, pickled."""

from typing import NamedTuple


class Call(NamedTuple):
    function: bytes
    arguments: bytes


class Outcome(NamedTuple):
    value: bytes  # the result, or the exception
    traceback: str | None = None


class Visit(NamedTuple):
    """A worker hands in its last batch and asks for the next.

    A visit with the same number is a repeat, and gets the same reply.
    """

    worker: str  # its job's id
    process: str  # differs if that job is requeued
    number: int
    outcomes: list[Outcome]
    seconds: float  # that the batch took
    leaving: bool


class Batch(NamedTuple):
    """With no calls, the worker is to leave."""

    calls: list[Call]
    path: list[str] | None = None  # the client's sys.path, on the first visit
