"""Runs pickled function calls, and defines the messages between an executor and its workers."""

import os
import pickle
import sys
import traceback
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import cloudpickle

from rota.model import size_limits
from rota.model.errors import JobFailed

LARGEST_VALUE = size_limits.PAYLOAD.maximum // 2  # bytes, of an executor's call or of its result


class RemoteTraceback(Exception):
    """Carries the worker's traceback, as the `__cause__` of an exception that a call raised."""


class Call(NamedTuple):
    function: bytes
    arguments: bytes


class Outcome(NamedTuple):
    value: bytes  # the result, or the exception
    traceback: str | None = None


class Visit(NamedTuple):
    """A worker's message, which returns the outcomes of its last batch and asks for the next.

    A message with the same `number` is a retry, and gets the same reply.
    """

    outcomes: Sequence[Outcome] = ()
    seconds: float = 0.0  # how long the batch took
    leaving: bool = False
    printed: Mapping[int, bytes] = {}  # what the calls have printed, by file descriptor
    has_died: bool = False  # The first call that has no outcome has killed its process.
    is_busy: bool = False  # The worker only sends what was printed, and wants no batch.
    worker: str = ""  # the id of the worker's job
    process: str = ""  # a random id, which changes if that job is requeued
    number: int = 0


class Batch(NamedTuple):
    """The executor's reply to a worker. A batch with no calls tells the worker to exit."""

    calls: list[Call]
    path: list[str] | None = None  # the client's sys.path, on the first visit


def run(call: Call, largest: int = LARGEST_VALUE) -> Outcome:
    try:
        value = cloudpickle.dumps(_call_in_this_process(call))
        if len(value) > largest:
            raise ValueError(f"a result of {len(value):,} bytes is too large; write it to a file")
        return Outcome(value)
    except BaseException as error:
        remote = "".join(traceback.format_exception(error))
        with suppress(Exception):
            return Outcome(cloudpickle.dumps(error), remote)
        return Outcome(pickle.dumps(RuntimeError(f"{error!r}, which cannot be pickled")), remote)


def _call_in_this_process(call: Call) -> object:
    """A process that the function forks exits when it returns, or it would send outcomes too."""
    pid, status = os.getpid(), 0
    try:
        arguments, keywords = pickle.loads(call.arguments)
        return pickle.loads(call.function)(*arguments, **keywords)
    except SystemExit as request:
        status = request.code if isinstance(request.code, int) else int(request.code is not None)
        raise
    except BaseException:
        status = 1
        if os.getpid() != pid:
            traceback.print_exc()
        raise
    finally:
        if os.getpid() != pid:
            with suppress(OSError, ValueError):
                sys.stdout.flush()
            os._exit(status)


def unwrap(outcome: Outcome) -> Any:
    """Returns what the call returned, or raises what it raised."""
    if outcome.traceback is None:
        return pickle.loads(outcome.value)
    error = None
    with suppress(BaseException):
        error = pickle.loads(outcome.value)
    if not isinstance(error, BaseException):
        error = RuntimeError(outcome.traceback.strip().splitlines()[-1])
    elif not isinstance(error, Exception):  # such as SystemExit, which would end the caller
        error = JobFailed(f"the function did not return, but ended with {error!r}")
    # A plain assignment would fail for an exception that is a frozen dataclass.
    BaseException.__setattr__(error, "__cause__", RemoteTraceback(f'\n"""\n{outcome.traceback}"""'))
    raise error
