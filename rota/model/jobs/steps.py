"""Defines steps. A step runs a command several times, as ranks, on a running task's hosts."""

from msgspec import Struct

from rota.model.cluster.usage import Usage
from rota.model.units import Moment


class StepRequest(Struct, frozen=True, omit_defaults=True):
    """What a step asks for. Whatever is None follows from the job's own request."""

    name: str
    ranks: int | None = None
    rank_cpus: int | None = None
    ranks_per_host: int | None = None
    host_count: int | None = None
    hosts: tuple[str, ...] = ()  # It must use these.
    excluded_hosts: tuple[str, ...] = ()
    gpus: int = 0  # on each host; with none, its ranks see all of the task's GPUs
    rank_gpus: int = 0
    overlap: bool = False  # It shares CPUs and GPUs with other steps, and so never waits.


class StepPart(Struct, frozen=True, omit_defaults=True, gc=False):
    """A step's ranks on one host."""

    host: str
    ranks: int
    gpus: tuple[int, ...] = ()  # positions in the list of the task's GPUs on that host


class Step(Struct, frozen=True, omit_defaults=True):
    attempt: int
    number: int  # Each attempt counts its steps from 0.
    name: str
    started_at: Moment
    parts: tuple[StepPart, ...]
    rank_cpus: int
    overlap: bool = False


class StepEnd(Struct, frozen=True, omit_defaults=True):
    state: str  # succeeded, failed or cancelled
    exit_code: int | None = None  # the highest of its ranks', or 128 plus a signal
    signal: int | None = None
    usage: Usage | None = None  # Its `max_rss` is that of its largest process.


class StepRecord(Struct, frozen=True):
    """A step that has ended. Its usage is a part of its task's, so it is not charged again."""

    job: int
    index: int
    step: Step
    ended_at: Moment
    end: StepEnd
