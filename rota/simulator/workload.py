"""A workload: hosts, and the jobs that came to them."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from msgspec import Struct, field

from rota.model.cluster.hosts import HostInfo
from rota.model.units import Bytes, Moment, Seconds

MACHINE = "machine"
_NOT_REPLAYED = (
    "dependencies, start times, holds, priorities, --max-running and --resource are not replayed"
)


class TraceJob(Struct, gc=False):
    number: tuple[int, int]  # a job and its task, or -1; it orders those of one instant
    submit: Moment
    run: Seconds
    cpus: int  # on all its hosts
    limit: Seconds | None
    user: str
    project: str | None = None
    queue: str = ""
    memory: Bytes = 0
    gpus: float = 0
    host_count: int = 1
    environment: str | None = None

    @property
    def name(self) -> str:
        job, task = self.number
        return str(job) if task < 0 else f"{job}.{task}"


class Workload(Struct):
    hosts: list[HostInfo]
    jobs: list[TraceJob]  # as they came
    dropped: Counter[str] = field(default_factory=Counter)  # by reason
    notes: list[str] = field(default_factory=list)
    epoch: Moment = 0.0  # the Unix time of its moment 0, for calendars

    @property
    def cpus(self) -> int:
        return sum(host.cpus for host in self.hosts)


def one_machine(cpus: int) -> list[HostInfo]:
    """A log knows nothing of hosts, so all its CPUs are in one."""
    return [HostInfo(MACHINE, cpus, 2**59)]


def cleaned(hosts: list[HostInfo], records: Iterable[TraceJob]) -> Workload:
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


def of_history(
    hosts: list[dict[str, Any]], records: list[dict[str, Any]], cpus: int | None
) -> Workload:
    """From what a cluster tells of its hosts and its accounting records."""
    jobs = [
        TraceJob(
            number=(each["job"], -1 if each["task"] is None else each["task"]),
            submit=each["submitted_at"],
            run=each["run_seconds"],
            cpus=each["cpus"],
            limit=each["time_limit"],
            user=each["user"],
            project=each["project"],
            queue=each["queue"],
        )
        for each in records
    ]
    ends: dict[tuple[int, int], Moment] = {}
    for job, each in zip(jobs, records, strict=True):
        job.submit = ends.get(job.number, job.submit)  # a retry comes when the last try ends
        ends[job.number] = each["ended_at"]
        if cpus is None:
            job.host_count, job.environment = each["host_count"], each["environment"]
            job.memory, job.gpus = each["memory"] // job.host_count, each["gpus"] / job.host_count
    infos = [
        HostInfo(each["name"], each["cpus"], each["memory"], each["gpu_types"]) for each in hosts
    ]
    workload = cleaned(infos if cpus is None else one_machine(cpus), jobs)
    workload.notes.append(_NOT_REPLAYED)
    return workload
