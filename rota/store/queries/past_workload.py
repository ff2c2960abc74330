"""Reads the attempts of a period with their jobs' requests, and the hosts, for the simulator."""

import time
from collections.abc import Iterator
from functools import cache
from sqlite3 import Connection

from msgspec import msgpack
from msgspec.structs import replace

from rota.model.cluster.hosts import HostInfo
from rota.model.jobs.job import ResourceRequest, without_defaults
from rota.model.messages.host_reports import PREEMPTED
from rota.model.units import Moment
from rota.model.views.past_workload import PastAttempt, PastWorkload
from rota.store import row_decoding
from rota.store.queries import accounting, running_attempts


def page(database: Connection, since: Moment, after: int) -> PastWorkload:
    """Returns the attempts that follow the accounting record with the number `after`."""
    if not (records := accounting.history(database, since, after, None)):
        return PastWorkload(list(_running(database)), hosts=list(_hosts(database)))

    @cache
    def request_of(job: int) -> ResourceRequest:
        (spec,) = database.execute("SELECT spec FROM jobs WHERE id = ?", (job,)).fetchone()
        return without_defaults(row_decoding.decode_spec(spec)).request

    attempts = [
        PastAttempt(
            job=each.job,
            task=each.task,
            user=each.user,
            project=each.project,
            request=request_of(each.job),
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
        yield PastAttempt(
            job=attempt.job,
            task=spec.task_id(attempt.index),
            user=spec.user,
            project=spec.project,
            request=without_defaults(spec).request,
            submitted_at=submitted_at,
            queue=attempt.grants[0].queue,
            cpus=attempt.cpus,
            host_count=len(attempt.grants),
            time_limit=attempt.request.time_limit,
            run_seconds=(attempt.paused_at or now) - started_at - attempt.paused_for,
            ended_at=None,
        )


def _hosts(database: Connection) -> Iterator[HostInfo]:
    for (body,) in database.execute("SELECT body FROM hosts ORDER BY rowid"):
        yield replace(msgpack.decode(body, type=HostInfo), address="", is_elastic=False)
