"""Defines a workload, which is a set of hosts and the jobs that were submitted to them."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct, field

from rota.model.cluster.hosts import HostInfo
from rota.model.jobs.request import ResourceRequest
from rota.model.units import Bytes, Cpus, Moment, Seconds

SINGLE_HOST = "machine"
UNLIMITED_MEMORY: Bytes = 2**59


class TraceJob(Struct, gc=False):
    number: tuple[int, int]  # the job id, and the task id or -1
    submit: Moment
    run: Seconds
    cpus: Cpus  # on all its hosts
    limit: Seconds | None
    user: str
    project: str | None = None
    queue: str = ""
    memory: Bytes = 0
    gpus: float = 0
    host_count: int = 1
    environment: str | None = None
    # A table or a cluster's history has the whole request, which then counts instead of its parts.
    request: ResourceRequest | None = None
    is_immediate: bool = False  # It starts at once or is refused, as with `--now`.
    label: str | None = None  # what a table calls it

    @property
    def name(self) -> str:
        if self.label is not None:
            return self.label
        job, task = self.number
        return str(job) if task < 0 else f"{job}.{task}"


class AccountedJob(NamedTuple):
    """A record of another scheduler's accounting file."""

    job: TraceJob
    start: Moment
    hosts: tuple[str, ...] = ()  # where it ran, if the file says so


class Accounting(Struct):
    """What a dialect has read from an accounting file."""

    jobs: list[AccountedJob] = field(default_factory=list)
    dropped: Counter[str] = field(default_factory=Counter)  # by reason
    notes: list[str] = field(default_factory=list)


class Workload(Struct):
    hosts: list[HostInfo]
    jobs: list[TraceJob]  # in order of submission, and then of number
    dropped: Counter[str] = field(default_factory=Counter)  # by reason
    notes: list[str] = field(default_factory=list)
    epoch: Moment = 0.0  # the Unix time of its moment 0, for calendars and budgets
    has_real_hosts: bool = False  # They are a table's or a cluster's, and not made up from a log.
    is_all_preemptible: bool = False  # Every job is submitted as with `--preemptible`.

    @property
    def cpus(self) -> int:
        return sum(host.cpus for host in self.hosts)

    @property
    def gpus(self) -> int:
        return sum(len(host.gpus) for host in self.hosts)

    @property
    def is_one_host(self) -> bool:
        """Says whether the CPUs of all real hosts were put into a single one."""
        return not self.has_real_hosts and [host.name for host in self.hosts] == [SINGLE_HOST]


def single_host(cpus: int) -> list[HostInfo]:
    """A log says nothing about hosts, so all its CPUs are put into one."""
    return [HostInfo(SINGLE_HOST, cpus, UNLIMITED_MEMORY)]


def build_workload(hosts: list[HostInfo], records: Iterable[TraceJob]) -> Workload:
    """Drops the records that cannot be replayed, and counts them by reason."""
    workload = Workload(hosts, [])
    size = workload.cpus
    for job in records:
        if job.run <= 0:
            workload.dropped["no run time"] += 1
        elif job.cpus <= 0:
            workload.dropped["no CPUs"] += 1
        elif job.cpus > size:
            workload.dropped["wider than the machine"] += 1
        elif job.submit < 0:
            workload.dropped["no submit time"] += 1
        else:
            workload.jobs.append(job)
    workload.jobs.sort(key=lambda job: (job.submit, job.number))
    return workload
