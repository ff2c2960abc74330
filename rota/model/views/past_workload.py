"""Describes what a cluster has run and on which hosts, for the simulator to replay."""

from msgspec import Struct

from rota.model.cluster.hosts import HostInfo
from rota.model.jobs.request import ResourceRequest
from rota.model.units import Cpus, Moment, Seconds


class PastAttempt(Struct, omit_defaults=True, gc=False):
    job: int
    task: int | None
    user: str
    project: str | None
    request: ResourceRequest  # as it was made, without the defaults of its queue
    submitted_at: Moment
    # The next five say what the attempt got.
    queue: str
    cpus: Cpus  # on all its hosts
    host_count: int
    time_limit: Seconds | None
    run_seconds: Seconds
    ended_at: Moment | None  # None if it is still running
    was_preempted: bool = False  # for a project's guarantee


class PastWorkload(Struct):
    """One page. Only the last has the running attempts and the hosts, and no `next_after`."""

    attempts: list[PastAttempt]
    next_after: int | None = None
    hosts: list[HostInfo] = []
