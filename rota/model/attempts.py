"""An attempt is one start of one task. It ends in exactly one accounting record."""

from enum import IntEnum

from msgspec import Struct

from rota.model.jobs import Cause, JobSpec, Resources
from rota.model.states import State
from rota.model.units import Moment, Seconds
from rota.model.usage import Live, Usage


class Intent(IntEnum):
    """Why a task that is on a host is being stopped."""

    NONE = 0
    REQUEUE = 1
    CANCEL = 2


class Attempt(Struct, eq=False, gc=False):
    id: int  # never used again, so news of a stale attempt cannot be taken for the present one
    job: int
    index: int
    host: str
    resources: Resources
    gpus: tuple[str, ...] = ()
    started_at: Moment | None = None  # None while it waits on its host as look-ahead
    intent: Intent = Intent.NONE
    held: bool = False  # if it comes back to the queue
    expected: Seconds = 0.0  # its run time if it is thought to be short, or else 0


class Record(Struct, frozen=True, gc=False):
    attempt: Attempt
    spec: JobSpec
    submitted_at: Moment
    started_at: Moment
    ended_at: Moment
    state: State
    exit_code: int | None
    cause: Cause | None
    usage: Usage


class Running(Struct, frozen=True, gc=False):
    attempt: Attempt
    task: int | None
    live: Live | None
