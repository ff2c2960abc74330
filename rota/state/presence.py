"""Hosts coming, reporting, going and being given up."""

import math

from msgspec.structs import replace

from rota.model.attempts import Attempt, Intent
from rota.model.events import HostReported, HostUp
from rota.model.hosts import HostInfo
from rota.model.jobs import Cause
from rota.model.orders import Arrange, Stop
from rota.model.reports import RESTORED, Ended, Kept, Probed, Returned, Sampled
from rota.model.states import State
from rota.model.units import Moment, Seconds, format_duration
from rota.policies.hosts import Host
from rota.state import parts
from rota.state.tables import Tables

_TO_CALL_AGAIN: Seconds = 30.0


def welcome(tables: Tables, event: HostUp, now: Moment) -> None:
    """Bring the tables into line with what a host says that it holds."""
    name, inventory = event.info.name, event.inventory
    known = tables.hosts.get(name)
    remembers = known is not None and known.info.incarnation == event.info.incarnation
    loss = _loss(known, f"host {name} was restarted")
    if known is None or known.info != event.info:
        tables.outbox.changes.hosts[name] = event.info
    has_new_values = known is not None and _advertised(known.info) != _advertised(event.info)
    host = tables.hosts.describe(event.info)
    if tables.hosts.take_names([event.info]) or has_new_values:
        tables.refurnish(now)

    # Orders that were decided before now may or may not have arrived; the inventory says which.
    tables.outbox.changes.orders.pop(name, None)
    arrange(tables, host)
    held = {*inventory.running, *(report.attempt for report in inventory.ended)}
    for attempt in _last_first(tables, name):
        if attempt.id in held:
            continue
        if remembers:
            parts.take_back(tables, attempt, name, now)
        else:
            parts.lose(tables, attempt, name, loss, now)
    receive(tables, HostReported(name, list(inventory.ended)), now)

    host.stale.clear()
    for attempt_id in inventory.running:
        running = tables.attempts.get(attempt_id)
        if running is None or not _awaits(running, name):
            host.stale.add(attempt_id)
            tables.outbox.order(name, Stop(attempt_id))
        else:
            if name == running.host:
                tables.attempts.confirm(running)
            if running.has_ended_on(running.host):
                tables.attempts.stop_parts(running)
            elif running.intent is not Intent.NONE:
                tables.attempts.recall(running, running.intent)
            suspended = tables.jobs[running.job].tasks[running.index] is State.SUSPENDED
            if suspended != (attempt_id in inventory.suspended):
                tables.attempts.suspend(running, suspended)
    tables.hosts.mark_up(host)


def _advertised(info: HostInfo) -> tuple[object, ...]:
    return info.labels, info.custom


def arrange(tables: Tables, host: Host) -> None:
    tables.outbox.order(host.info.name, Arrange(tables.settings.execution, bool(host.info.gpus)))


def receive(tables: Tables, event: HostReported, now: Moment) -> None:
    host = tables.hosts[event.host]
    for report in event.reports:
        if isinstance(report, Sampled):
            tables.hosts.note_load(host, report.load, now)
            host.live = {live.attempt: live for live in report.tasks}
            continue
        if isinstance(report, Probed):
            info = replace(host.info, capabilities=report.capabilities)
            tables.outbox.changes.hosts[event.host] = tables.hosts.describe(info).info
            continue
        attempt = tables.attempts.get(report.attempt)
        if attempt is None or not _awaits(attempt, event.host):
            # It was given up, or this is a repeat. Either way it has its record.
            if isinstance(report, Ended) and report.attempt in host.stale:
                host.stale.remove(report.attempt)
                if host.up:
                    tables.hosts.mark_up(host)
            continue
        match report:
            case Ended():
                parts.end(tables, attempt, event.host, report, now)
            case Returned():
                parts.take_back(tables, attempt, event.host, now)
            case Kept() if event.host == attempt.host:
                tables.attempts.confirm(attempt)


def _awaits(attempt: Attempt, host: str) -> bool:
    if len(attempt.grants) == 1:
        return attempt.host == host
    return host in attempt.hosts and not attempt.has_ended_on(host)


def next_loss(tables: Tables) -> Moment:
    for since in tables.hosts.down_since.values():
        return since + tables.settings.scheduler.host_grace
    return math.inf


def excuse(tables: Tables, now: Moment) -> None:
    """The scheduler has stood still, so a host may have been calling in vain."""
    grace, hosts = tables.settings.scheduler.host_grace, tables.hosts
    earliest = now - max(grace - _TO_CALL_AGAIN, 0.0)
    hosts.down_since = {name: max(since, earliest) for name, since in hosts.down_since.items()}


def give_up_silent(tables: Tables, now: Moment) -> None:
    while next_loss(tables) <= now:
        name = next(iter(tables.hosts.down_since))
        del tables.hosts.down_since[name]
        grace = format_duration(tables.settings.scheduler.host_grace)
        loss = _loss(tables.hosts[name], f"host {name} did not answer for {grace}")
        for attempt in _last_first(tables, name):
            parts.lose(tables, attempt, name, loss, now)


def _loss(host: Host | None, why: str) -> Cause:
    if host is None or host.info.incarnation != RESTORED:
        return Cause("host_lost", why)
    return Cause(
        RESTORED,
        f"the store was restored from a backup, and host {host.info.name} cannot tell of the task, "
        "which has probably run; release it to run it again",
    )


def _last_first(tables: Tables, host: str) -> list[Attempt]:
    """In this order no look-ahead moves up into a slot only to be removed next."""
    guests = [each for each in tables.hosts[host].attempts.values() if each.host != host]
    attempts = [*tables.attempts.on_host(host)[::-1], *guests]
    return [each for each in attempts if not each.has_ended_on(host)]
