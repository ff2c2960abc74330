"""Reads the attempts of a period with their jobs' requests, and the hosts, for the simulator."""

import math
import time
from collections.abc import Iterator
from functools import cache
from sqlite3 import Connection

from msgspec.structs import replace

from rota.model.jobs.job import JobSpec, without_defaults
from rota.model.jobs.request import ResourceRequest
from rota.model.messages.host_reports import PREEMPTED
from rota.model.units import Bytes, Moment, Seconds
from rota.model.views.past_workload import PastAttempt, PastWorkload
from rota.store import row_decoding
from rota.store.queries import accounting, cluster_state, running_attempts


def page(database: Connection, since: Moment, after: int) -> PastWorkload:
    """Returns the attempts that follow the accounting record with the number `after`."""
    if not (records := accounting.history(database, since, after, None)):
        hosts = cluster_state.hosts(database)
        fixed = [replace(host, address="", is_elastic=False) for host in hosts]
        return PastWorkload(list(_running(database)), hosts=fixed)

    @cache
    def spec_of(job: int) -> JobSpec:
        (spec,) = database.execute("SELECT spec FROM jobs WHERE id = ?", (job,)).fetchone()
        return row_decoding.decode_spec(spec)

    attempts = [
        PastAttempt(
            job=each.job,
            task=each.task,
            user=each.user,
            project=each.project,
            request=_request(spec_of(each.job), each.memory // each.host_count, each.time_limit),
            submitted_at=each.submitted_at,
            queue=each.queue,
            cpus=each.cpus,
            host_count=each.host_count,
            time_limit=each.time_limit,
            run_seconds=each.run_seconds,
            ended_at=each.ended_at,
            was_preempted=each.reason == PREEMPTED,
        )
        for each in records
    ]
    return PastWorkload(attempts, next_after=records[-1].number)


def _running(database: Connection) -> Iterator[PastAttempt]:
    now = time.time()
    for attempt, spec, submitted_at, started_at in running_attempts.of_all_jobs(database):
        memory = attempt.total.memory // len(attempt.grants)
        yield PastAttempt(
            job=attempt.job,
            task=spec.task_id(attempt.index),
            user=spec.user,
            project=spec.project,
            request=_request(spec, memory, attempt.request.time_limit),
            submitted_at=submitted_at,
            queue=attempt.grants[0].queue,
            cpus=attempt.cpus,
            host_count=len(attempt.grants),
            time_limit=attempt.request.time_limit,
            run_seconds=(attempt.paused_at or now) - started_at - attempt.paused_for,
            ended_at=None,
        )


def _request(spec: JobSpec, memory: Bytes, time_limit: Seconds | None) -> ResourceRequest:
    """Returns what the owner asked for, or the larger request of a retry that had one.

    `memory` and `time_limit` are what the attempt held. Its memory is the mean over its hosts.
    """
    given, request = spec.request, without_defaults(spec).request
    if spec.retry_time and (time_limit or 0) > (given.time_limit or math.inf):
        request = replace(request, time_limit=time_limit)
    if spec.retry_memory and memory > given.memory_with(given.most_slots or given.resources.cpus):
        resources = replace(request.resources, memory=memory)
        request = replace(request, resources=resources, slot_memory=0)
    return request
