"""Queries what ran on each host in a period, for the bars and failure marks of the timeline."""

from collections import defaultdict
from collections.abc import Iterator
from sqlite3 import Connection
from typing import NamedTuple

from rota.model.jobs.attempts import Attempt
from rota.model.jobs.ids import format_id
from rota.model.units import Cpus, Moment
from rota.model.views.dashboard import Bar, Timeline
from rota.model.views.trends import STEPS
from rota.store.queries import running_attempts
from rota.store.queries.dashboard import period_values

_MOST_ENDED, _MOST_RUNNING = 1200, 10_000
_ON_HOST = (
    "(:host IS NULL OR host = :host OR instr(',' || other_hosts || ',', ',' || :host || ','))"
)


class HostJob(NamedTuple):
    """What one job runs on one host."""

    id: str  # the task's id if there is only one, and otherwise the job's
    name: str
    user: str
    state: str
    tasks: int
    cpus: Cpus


def timeline(
    database: Connection, since: Moment, until: Moment, now: Moment, host: str | None
) -> Timeline:
    """Returns bars for the running tasks and the largest ended ones, and every failure."""
    running = [
        each
        for each in running_attempts.of_all_jobs(database)
        if each.started_at < until and (host is None or host in each.attempt.hosts)
    ]
    bars = [bar for each in running[:_MOST_RUNNING] for bar in _running_bars(each, now)]

    values = period_values(database, since, until) | {"host": host}
    ended = (
        "FROM records WHERE number >= :first AND ended_at > :since AND started_at < :until "
        f"AND {_ON_HOST}"
    )
    longest = database.execute(
        "SELECT job, task, name, user, state, started_at, ended_at, host, other_hosts, cpus "
        f"{ended} ORDER BY (ended_at - started_at) * cpus DESC LIMIT {_MOST_ENDED}",
        values,
    )
    for job, task, name, user, state, start, end, first, others, cpus in longest:
        hosts = [first, *(others.split(",") if others else ())]
        bars += (
            Bar(
                id=format_id(job, task),
                name=name,
                user=user,
                state=state,
                start=start,
                end=end,
                limit=None,
                cpus=cpus / len(hosts),
                host=each,
            )
            for each in hosts
        )
    (count,) = database.execute(f"SELECT count(*) {ended}", values).fetchone()

    failures = database.execute(  # With max(), SQLite takes the other columns from that row.
        f"SELECT coalesce(:host, host), count(*), max(ended_at), job, task {ended} "
        "AND state IN ('failed', 'error') AND ended_at <= :until "
        f"GROUP BY 1, cast((ended_at - :since) / (:until - :since) * {STEPS} AS INTEGER)",
        values,
    )
    return {
        "since": since,
        "until": until,
        "host": host,
        "bars": [bar for bar in bars if host in (None, bar["host"])],
        "failures": [
            {"host": own, "count": failed, "at": at, "id": format_id(job, task)}
            for own, failed, at, job, task in failures
        ],
        "ended_left_out": max(count - _MOST_ENDED, 0),
        "running_left_out": max(len(running) - _MOST_RUNNING, 0),
    }


def jobs_by_host(database: Connection) -> dict[str, list[HostJob]]:
    """Returns what runs on each host now, with the oldest job first."""
    found: dict[str, dict[tuple[int, str], HostJob]] = defaultdict(dict)
    for attempt, spec, _, _ in running_attempts.of_all_jobs(database):
        state, task = _state(attempt), format_id(attempt.job, spec.task_id(attempt.index))
        for host in dict.fromkeys(attempt.hosts):
            cpus = sum(each.resources.cpus for each in attempt.grants if each.host == host)
            job = HostJob(task, spec.name, spec.user, state, 1, cpus)
            if earlier := found[host].get((attempt.job, state)):
                tasks, cpus = earlier.tasks + 1, earlier.cpus + cpus
                job = job._replace(id=str(attempt.job), tasks=tasks, cpus=cpus)
            found[host][attempt.job, state] = job
    return {host: [jobs[key] for key in sorted(jobs)] for host, jobs in found.items()}


def _state(attempt: Attempt) -> str:
    return "suspended" if attempt.pauses else "running"


def _running_bars(running: running_attempts.AttemptWithJob, now: Moment) -> Iterator[Bar]:
    attempt, spec, _, start = running
    for grant in attempt.grants:
        yield Bar(
            id=format_id(attempt.job, spec.task_id(attempt.index)),
            name=spec.name,
            user=spec.user,
            state=_state(attempt),
            start=start,
            end=now,
            limit=attempt.request.time_limit and start + attempt.request.time_limit,
            host=grant.host,
            cpus=grant.resources.cpus,
        )
