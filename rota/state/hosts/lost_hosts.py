"""Gives up the tasks of a host that has gone silent, without ever running one twice at once.

A task that would run again has a lease: its host ends it after a set time with no word from the
scheduler. The scheduler gives the task up only once that must have happened. Tasks on the head need
no lease, since the scheduler cannot be cut off from them for good. They wait until the head reports
on them again.
"""

import math

from rota.model.jobs.attempts import Attempt
from rota.model.jobs.job import Cause
from rota.model.messages.host_orders import LiftLeases
from rota.model.messages.host_reports import HOST_LOST, RESTORED
from rota.model.units import Moment, Seconds, format_duration
from rota.policies.placement.host_index import Host
from rota.state.attempts import completion, parallel_parts
from rota.state.tables import Tables

_RECONNECT_TIME: Seconds = 30.0


def next_loss(tables: Tables) -> Moment:
    hosts, soonest = tables.hosts, math.inf
    if hosts.down_since:
        soonest = next(iter(hosts.down_since.values())) + tables.settings.scheduler.host_grace
    for name, since in hosts.past_grace.items():
        for attempt in attempts_on(tables, name):
            soonest = min(soonest, since + _timeout(tables, attempt, name))
    return soonest


def give_up_silent(tables: Tables, now: Moment) -> None:
    hosts, grace = tables.hosts, tables.settings.scheduler.host_grace
    while hosts.down_since and next(iter(hosts.down_since.values())) + grace <= now:
        name = next(iter(hosts.down_since))
        hosts.past_grace[name] = hosts.down_since.pop(name)

    for name, since in list(hosts.past_grace.items()):
        cause = loss_cause(hosts[name], f"host {name} did not answer for {format_duration(grace)}")
        for attempt in attempts_on(tables, name):
            if since + _timeout(tables, attempt, name) <= now:
                attempt.may_still_run |= not _has_lease_on(attempt, name, tables)
                parallel_parts.lose(tables, attempt, name, cause, now)
        if not attempts_on(tables, name):
            del hosts.past_grace[name]


def _timeout(tables: Tables, attempt: Attempt, host: str) -> Seconds:
    """Returns for how long the host must have been silent. Its grace time must be over too."""
    is_restored = tables.hosts[host].info.incarnation == RESTORED
    if is_restored or not completion.runs_again_if_lost(tables.jobs[attempt.job], attempt):
        return 0.0
    if host == tables.externals.head:
        return math.inf
    return attempt.certain_end_after if _has_lease_on(attempt, host, tables) else 0.0


def _has_lease_on(attempt: Attempt, host: str, tables: Tables) -> bool:
    is_exempt = host == tables.externals.head or host in attempt.lease_lifted_on
    return bool(attempt.certain_end_after) and not is_exempt


def lift_leases(tables: Tables, host: Host) -> list[int]:
    """Lets a host's tasks run on while the cluster is stopped. Returns the attempts to confirm."""
    name = host.info.name
    leased = [each for each in attempts_on(tables, name) if each.certain_end_after]
    for attempt in leased:
        attempt.lease_lifted_on = (*{*attempt.lease_lifted_on, name},)
        tables.outbox.changes.attempts[attempt.id] = attempt
        if attempt.host == name:
            tables.attempts.await_host(attempt)
    if leased:
        tables.outbox.order(name, LiftLeases([attempt.id for attempt in leased]))
    return [attempt.id for attempt in leased]


def restore_leases(tables: Tables, host: Host) -> None:
    """Call this when a host reports. Its session began by renewing the lease."""
    name = host.info.name
    for attempt in () if tables.closed else host.attempts.values():
        if name in attempt.lease_lifted_on:
            attempt.lease_lifted_on = (*{*attempt.lease_lifted_on} - {name},)
            tables.outbox.changes.attempts[attempt.id] = attempt


def extend_grace(tables: Tables, now: Moment) -> None:
    """Extends the grace time after a scheduler stall, in which hosts may have called in vain."""
    grace, hosts = tables.settings.scheduler.host_grace, tables.hosts
    earliest = now - max(grace - _RECONNECT_TIME, 0.0)
    hosts.down_since = {name: max(since, earliest) for name, since in hosts.down_since.items()}


def loss_cause(host: Host | None, why: str) -> Cause:
    if host is None or host.info.incarnation != RESTORED:
        return Cause(HOST_LOST, why)
    return Cause(
        RESTORED,
        f"the store was restored from a backup, and host {host.info.name} cannot report on the "
        "task, which has probably run; release it to run it again",
    )


def attempts_on(tables: Tables, host: str) -> list[Attempt]:
    """Lists the latest first, so that no look-ahead task starts only to be removed next."""
    other_parts = [each for each in tables.hosts[host].attempts.values() if each.host != host]
    attempts = [*tables.attempts.on_host(host)[::-1], *other_parts]
    return [each for each in attempts if not each.has_ended_on(host)]
