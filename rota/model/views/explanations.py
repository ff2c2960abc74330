"""Describes the scheduler's decisions: why a job waits, and what each cycle did."""

from msgspec import Struct, field

from rota.model.jobs.job import Cause
from rota.model.units import Cpus, Moment, Seconds


class Why(Struct):
    reasons: list[Cause] = field(default_factory=list)
    expected_start: Moment | None = None
    likely_start: Moment | None = None  # if tasks run as long as they are forecast to
    suggestion: str | None = None  # the options with which the job would start now


class Decision(Struct, frozen=True):
    """A line of the schedule log."""

    kind: str  # running, suspended, starting or reserving
    job: int
    task: int | None
    start: Moment
    duration: Seconds
    hosts: dict[str, Cpus]  # slots, by queue instance


class CycleStats(Struct):
    at: Moment
    seconds: dict[str, Seconds] = field(default_factory=dict)  # by phase
    ready: int = 0
    categories: int = 0
    considered: int = 0
    started: int = 0
    sent_ahead: int = 0
    backfilled: int = 0
    reserved: int = 0
