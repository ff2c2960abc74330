"""Builds a workload from an accounting file, and estimates the machine from what its jobs held."""

import math
from collections.abc import Callable, Iterable
from itertools import accumulate

from msgspec.structs import replace

from rota.model.cluster.hosts import HostInfo
from rota.model.units import plural
from rota.simulator.workload import (
    UNLIMITED_MEMORY,
    AccountedJob,
    Accounting,
    TraceJob,
    Workload,
    build_workload,
    single_host,
)

_Amount = Callable[[TraceJob], float]


def accounted_workload(accounting: Accounting, cpus: int | None) -> Workload:
    """The jobs keep their hosts if the file names them, unless `cpus` gives the machine's size."""
    records = accounting.jobs
    ran = [each for each in records if each.job.run > 0]
    jobs, notes = [each.job for each in records], [*accounting.notes]
    if cpus is None and ran and all(each.hosts for each in ran):
        hosts = _estimated_hosts(ran)
        notes.append(
            f"the machine is taken to be the {plural(len(hosts), 'host')} on which jobs ran, "
            "each with the most CPUs, memory and GPUs that were in use there at once"
        )
    else:
        size = cpus or int(_peak(ran, lambda job: job.cpus)) or 1
        hosts = single_host(size)
        if cpus is None:
            notes.append(
                f"the file gives no machine size, so it is taken to be {plural(size, 'CPU')}, "
                "the most in use at once; --cpus sets it"
            )
        if any(job.memory or job.gpus or job.host_count > 1 for job in jobs):
            notes.append("all CPUs are in one host, so nodes, memory and GPUs are not replayed")
            jobs = [replace(job, memory=0, gpus=0, host_count=1) for job in jobs]

    workload = build_workload(hosts, jobs)
    workload.dropped += accounting.dropped
    workload.notes += notes
    return workload


def _estimated_hosts(records: list[AccountedJob]) -> list[HostInfo]:
    by_host: dict[str, list[AccountedJob]] = {}
    for record in records:
        for host in record.hosts:
            by_host.setdefault(host, []).append(record)
    cpus = _sizes(records, by_host, lambda job: job.cpus / job.host_count)
    memory = _sizes(records, by_host, lambda job: job.memory)
    gpus = _sizes(records, by_host, lambda job: job.gpus)
    return [
        HostInfo(
            name,
            cpus[name],
            memory[name] or UNLIMITED_MEMORY,
            dict.fromkeys(map(str, range(gpus[name])), ""),
        )
        for name in sorted(by_host)
    ]


def _sizes(
    records: list[AccountedJob], by_host: dict[str, list[AccountedJob]], on_each_host: _Amount
) -> dict[str, int]:
    """Estimates how much of one resource each host has.

    The file does not say how a job was divided among its hosts. Adding up even parts would make a
    host too large wherever a part was smaller. So a host starts with what is certain, and grows
    towards that sum only as far as is needed to hold what the whole cluster had in use at once.
    """
    least, most = {}, {}
    for host, own in by_host.items():
        alone = _peak((each for each in own if each.job.host_count == 1), on_each_host)
        least[host] = math.ceil(max(alone, *(on_each_host(each.job) for each in own)))
        most[host] = max(_peak(own, on_each_host), least[host])
    missing = _peak(records, lambda job: on_each_host(job) * job.host_count) - sum(least.values())
    room = sum(most.values()) - sum(least.values())
    part = min(max(missing / room, 0), 1) if room else 0
    return {
        host: size + math.ceil(round(part * (most[host] - size), 6)) for host, size in least.items()
    }


def _peak(records: Iterable[AccountedJob], amount_of: _Amount) -> float:
    changes = []
    for job, start, _ in records:
        if amount := amount_of(job):
            changes += [(start, amount), (start + job.run, -amount)]
    return round(max(accumulate(change for _, change in sorted(changes)), default=0), 6)
