"""Applies what hosts report: the ends of tasks, returned look-ahead, load and capabilities."""

from msgspec.structs import replace

from rota.model.jobs.attempts import Attempt
from rota.model.messages.events import HostReported
from rota.model.messages.host_reports import Ended, Probed, Returned, Sampled, StillOnHost
from rota.model.units import Moment
from rota.state.attempts import idle_gpus, parallel_parts
from rota.state.hosts import lost_hosts
from rota.state.tables import Tables


def receive(tables: Tables, event: HostReported, now: Moment) -> None:
    host = tables.hosts[event.host]
    for report in event.reports:
        if isinstance(report, Sampled):
            tables.hosts.note_load(host, report.load, now)
            host.live = {live.attempt: live for live in report.tasks}
            tables.hosts.count_unreserved(host)
            lost_hosts.restore_leases(tables, host)
            idle_gpus.review(tables, host)
            continue
        if isinstance(report, Probed):
            info = replace(host.info, capabilities=report.capabilities)
            tables.outbox.changes.hosts[event.host] = tables.hosts.add_or_update(info).info
            continue
        attempt = tables.attempts.get(report.attempt)
        if attempt is None or not is_expected_on(attempt, event.host):
            # It was given up, or this report is a repeat. Either way it has its record.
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
            case StillOnHost() if event.host == attempt.host:
                tables.attempts.confirm(attempt)
    if host.pools["memory"].external:
        tables.hosts.count_unreserved(host)


def is_expected_on(attempt: Attempt, host: str) -> bool:
    if len(attempt.grants) == 1:
        return attempt.host == host
    return host in attempt.hosts and not attempt.has_ended_on(host)
