"""Closing a host that cannot start tasks or fails them all at once, and trying it again later."""

import math
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from rota.model.jobs.attempts import Attempt
from rota.model.jobs.job import Cause, JobSpec
from rota.model.units import Moment, Seconds
from rota.policies.runtime.failing_hosts import Evidence, Likeness, likeness_of
from rota.state.hosts.host_table import HostTable
from rota.state.jobs.job_table import JobTable

# The first pause and the longest. A try costs a host that fails tasks as many as it has slots.
_AFTER_FAULTS: tuple[Seconds, Seconds] = 2.0, 60.0
_AFTER_FAILURES: tuple[Seconds, Seconds] = 60.0, 3600.0
_MOST_COMPARED = 64  # hosts
_MOST_HOSTS_TRIED, _MOST_TASKS = 3, 10_000


class _Closure(NamedTuple):
    until: Moment
    is_for_failures: bool


class Quarantine:
    def __init__(self, hosts: HostTable, jobs: JobTable) -> None:
        self._hosts, self._jobs = hosts, jobs
        self._evidence = Evidence(hosts.site.settings.scheduler.close_after)
        self._closures: dict[str, _Closure] = {}
        self._pauses: dict[str, Seconds] = {}  # the latest, until a task ends well there
        self._hosts_tried: dict[tuple[int, int], set[str]] = {}  # in vain, by job and index

    def reconfigure(self) -> None:
        if (enough := self._hosts.site.settings.scheduler.close_after) != self._evidence.enough:
            self._evidence = Evidence(enough)
            for name in list(self._closures):
                self.pardon(name)

    def note_fault(self, host: str, cause: Cause, now: Moment) -> None:
        self._close(host, cause.message, now, is_for_failures=False)

    def may_try_again(self, attempt: Attempt) -> bool:
        """A task that several hosts could not start must not go on to close all the others."""
        tried = self._hosts_tried.setdefault((attempt.job, attempt.index), set())
        tried.add(attempt.host)
        if len(self._hosts_tried) > _MOST_TASKS:
            del self._hosts_tried[next(iter(self._hosts_tried))]
        return len(tried) < _MOST_HOSTS_TRIED

    def note_end(self, host: str, spec: JobSpec, failure: Cause | None, now: Moment) -> None:
        """`failure` is its cause if it failed at once."""
        evidence = self._evidence
        if failure is not None and spec.request.hosts:
            return  # or anybody could close a host, by sending it bad jobs
        if evidence.enough:
            evidence.observe(host, likeness_of(spec), now, failed_at_once=failure is not None)
        if failure is None:
            self._pauses.pop(host, None)
        elif evidence.enough and host not in self._closures:
            if self._is_to_blame(host, now):
                why = f"{evidence.enough} tasks in a row failed at once here, and not elsewhere"
                self._close(host, f"{why} ({failure.code})", now, is_for_failures=True)
            for name, closure in list(self._closures.items()):
                if closure.is_for_failures and not self._is_to_blame(name, now):
                    self.pardon(name)

    def _is_to_blame(self, host: str, now: Moment) -> bool:
        others = (each.info.name for each in self._hosts if each.up and each.info.name != host)
        compared = list(islice(others, _MOST_COMPARED))
        return self._evidence.is_to_blame(host, compared, self._running_on(compared), now)

    def _running_on(self, names: list[str]) -> Iterator[tuple[str, Likeness]]:
        for name in names:
            for job in {attempt.job for attempt in self._hosts[name].attempts.values()}:
                yield name, likeness_of(self._jobs[job].spec)

    def _close(self, host: str, why: str, now: Moment, *, is_for_failures: bool) -> None:
        if host in self._closures:
            return
        first, longest = _AFTER_FAILURES if is_for_failures else _AFTER_FAULTS
        pause = self._pauses[host] = min(max(2 * self._pauses.get(host, 0.0), first), longest)
        self._closures[host] = _Closure(now + pause, is_for_failures)
        self._hosts.set_failing(host, why)

    def pardon(self, host: str) -> bool:
        """Open it, and forget what was held against it. Says whether it was closed."""
        self._pauses.pop(host, None)
        self._evidence.runs.pop(host, None)
        self._hosts.set_failing(host, None)
        return self._closures.pop(host, None) is not None

    @property
    def next_opening(self) -> Moment:
        return min((closure.until for closure in self._closures.values()), default=math.inf)

    def open_due(self, now: Moment) -> None:
        for name in [name for name, closure in self._closures.items() if closure.until <= now]:
            del self._closures[name]
            self._hosts.set_failing(name, None)

    def shift(self, by: Seconds) -> None:
        for name, closure in self._closures.items():
            self._closures[name] = closure._replace(until=closure.until + by)
