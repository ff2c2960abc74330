"""Builds a workload from a cluster's own history."""

import math
from collections.abc import Iterable

from msgspec.structs import replace

from rota.model.cluster.hosts import HostInfo
from rota.model.jobs.request import ResourceRequest
from rota.model.units import Moment, plural
from rota.model.views.past_workload import PastAttempt
from rota.simulator.workload import TraceJob, Workload, build_workload, single_host

_NOT_REPLAYED = (
    "dependencies, start times, holds, priorities, --max-running, advance reservations and the "
    "jobs that have not started yet are not replayed"
)


def from_history(hosts: list[HostInfo], attempts: list[PastAttempt], cpus: int | None) -> Workload:
    """With `cpus`, the jobs ask only for CPUs, on one host of that size."""
    jobs = _jobs(attempts)
    if cpus is None:
        workload = build_workload(hosts, jobs)
        workload.has_real_hosts = True
    else:
        only_cpus = (replace(job, request=None, host_count=1) for job in jobs)
        workload = build_workload(single_host(cpus), only_cpus)
    workload.notes.append(_NOT_REPLAYED)
    if running := sum(each.ended_at is None for each in attempts):
        workload.notes.append(f"the {plural(running, 'task')} still running will end as of now")
    return workload


def _jobs(attempts: Iterable[PastAttempt]) -> list[TraceJob]:
    """Makes a job of each attempt. A retry arrives when the attempt before it ended.

    Whether a job is preempted is for the replay to decide. So a preempted attempt and the next
    one are a single job, which runs for as long as the longer of them.
    """
    jobs: list[TraceJob] = []
    preempted: dict[tuple[int, int], TraceJob] = {}
    ends: dict[tuple[int, int], Moment | None] = {}
    for each in attempts:
        number = each.job, -1 if each.task is None else each.task
        run = min(each.run_seconds, each.time_limit or math.inf)  # It takes a while to stop a task.
        if (job := preempted.pop(number, None)) is not None:
            job.run = max(job.run, run)
        else:
            job = TraceJob(
                number=number,
                submit=ends.get(number) or each.submitted_at,
                run=run,
                cpus=each.cpus,
                limit=each.time_limit,
                user=each.user,
                project=each.project,
                queue=each.queue,
                host_count=each.host_count,
                request=_request_of(each),
            )
            jobs.append(job)
        if each.was_preempted:
            preempted[number] = job
        ends[number] = each.ended_at
    return jobs


def _request_of(attempt: PastAttempt) -> ResourceRequest:
    """A range of slots becomes the number that the job got, since its run time belongs to that."""
    request = attempt.request
    if request.most_slots is None:
        return request
    resources = replace(request.resources, cpus=attempt.cpus)
    return replace(request, resources=resources, most_slots=None)
