"""Shifts every measured duration when the system clock is set.

Start times, calendars and advance reservations name a time of day, so they follow the new clock.
"""

from msgspec.structs import replace

from rota.model.clock_changes import Clock
from rota.model.units import Moment, Seconds
from rota.state.tables import Tables


def follow(tables: Tables, clock: Clock, now: Moment) -> Seconds:
    """Returns by how much the clock has jumped, which is usually 0."""
    jump = clock.jump_since(tables.clock)
    if jump or clock.boot != tables.clock.boot:
        tables.clock = tables.outbox.changes.clock = clock
    if jump:
        _shift(tables, jump)
        tables.rebuild(now)
        tables.reload_budgets(now)
    return jump


def _shift(tables: Tables, by: Seconds) -> None:
    hosts = tables.hosts
    hosts.down_since = {name: since + by for name, since in hosts.down_since.items()}
    hosts.past_grace = {name: since + by for name, since in hosts.past_grace.items()}
    hosts.leaving = {host: deadline + by for host, deadline in hosts.leaving.items()}
    tables.quarantine.shift(by)
    tables.suspensions.shift(by)
    for job in tables.jobs:
        job.progress.waiting_since += by
        if tables.attempts.of_job(job) and job.progress.started_at is not None:
            job.progress.started_at += by
            tables.jobs.touch(job)
    for attempt in tables.attempts:
        if attempt.started_at is not None:
            attempt.started_at += by
            tables.outbox.changes.attempts[attempt.id] = attempt
        if attempt.paused_at is not None:
            attempt.paused_at += by
        if (preemption := attempt.preemption) is not None:
            attempt.preemption = replace(preemption, kill_at=preemption.kill_at + by)
