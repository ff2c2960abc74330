"""Hosts coming, reporting and going."""

from msgspec.structs import replace

from rota.model.cluster.hosts import HostInfo
from rota.model.jobs.attempts import Attempt, Intent
from rota.model.jobs.states import State
from rota.model.messages.events import HostDown, HostReported, HostUp
from rota.model.messages.host_orders import Arrange, Stop
from rota.model.messages.host_reports import Ended, Kept, Probed, Returned, Sampled
from rota.model.messages.store_changes import HostMove
from rota.model.units import Moment
from rota.policies.placement.host_index import Host
from rota.state.attempts import parallel_parts
from rota.state.hosts import lost_hosts
from rota.state.tables import Tables

_GIVEN_UP = "the scheduler had given it up while its host was out of touch"


def part_with(tables: Tables, event: HostDown, now: Moment) -> None:
    if (host := tables.hosts.get(event.host)) is not None and host.up:
        tables.hosts.mark_down(host, now)
        tables.outbox.changes.host_moves.append(HostMove(now, event.host, "down"))


def welcome(tables: Tables, event: HostUp, now: Moment) -> None:
    """Bring the tables into line with what a host says that it holds."""
    name, inventory = event.info.name, event.inventory
    known = tables.hosts.get(name)
    remembers = known is not None and known.info.incarnation == event.info.incarnation
    loss = lost_hosts.loss(known, f"host {name} was restarted")
    tables.outbox.changes.host_moves.append(HostMove(now, name, "up"))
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
    for attempt in lost_hosts.attempts_on(tables, name):
        if attempt.id in held:
            continue
        if remembers:
            parallel_parts.take_back(tables, attempt, name, now)
        else:
            parallel_parts.lose(tables, attempt, name, loss, now)
    receive(tables, HostReported(name, list(inventory.ended)), now)

    host.stale.clear()
    for attempt_id in inventory.running:
        running = tables.attempts.get(attempt_id)
        if running is None or not _awaits(running, name):
            host.stale.add(attempt_id)
            tables.outbox.order(name, Stop(attempt_id, why=_GIVEN_UP))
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
    if tables.closed:
        lost_hosts.lift_leases(tables, host)


def _advertised(info: HostInfo) -> tuple[object, ...]:
    return info.labels, info.custom


def arrange(tables: Tables, host: Host) -> None:
    info = host.info
    tables.outbox.order(info.name, Arrange(tables.settings.execution, bool(info.gpus), info.memory))


def receive(tables: Tables, event: HostReported, now: Moment) -> None:
    host = tables.hosts[event.host]
    for report in event.reports:
        if isinstance(report, Sampled):
            tables.hosts.note_load(host, report.load, now)
            host.live = {live.attempt: live for live in report.tasks}
            tables.hosts.count_unreserved(host)
            lost_hosts.restore_leases(tables, host)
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
                parallel_parts.end(tables, attempt, event.host, report, now)
            case Returned():
                parallel_parts.take_back(tables, attempt, event.host, now)
            case Kept() if event.host == attempt.host:
                tables.attempts.confirm(attempt)
    if host.pools["memory"].foreign:
        tables.hosts.count_unreserved(host)


def _awaits(attempt: Attempt, host: str) -> bool:
    if len(attempt.grants) == 1:
        return attempt.host == host
    return host in attempt.hosts and not attempt.has_ended_on(host)
