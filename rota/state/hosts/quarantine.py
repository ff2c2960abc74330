"""Closes a host that cannot start tasks or fails them all at once, and tries it again later."""

import math
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from rota.model.jobs.attempts import Attempt
from rota.model.jobs.job import Cause, JobSpec
from rota.model.units import Moment, Seconds
from rota.policies.runtime.failing_hosts import FailureHistory, TaskGroup, group_of
from rota.state.hosts.host_table import HostTable
from rota.state.jobs.job_table import JobTable

# The first pause and the longest. Trying a host that fails tasks loses one task for each slot.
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
        self._history = FailureHistory(hosts.classes.settings.scheduler.close_after)
        self._closures: dict[str, _Closure] = {}
        self._pauses: dict[str, Seconds] = {}  # each host's last pause, until a task succeeds
        self._hosts_tried: dict[tuple[int, int], set[str]] = {}  # by job and task index

    def reconfigure(self) -> None:
        threshold = self._hosts.classes.settings.scheduler.close_after
        if threshold != self._history.threshold:
            self._history = FailureHistory(threshold)
            for name in list(self._closures):
                self.reopen(name)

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
        """`failure` is the task's cause if it failed at once, and otherwise None."""
        history = self._history
        if failure is not None and spec.request.hosts:
            return  # Otherwise anybody could close a host by sending bad jobs to it.
        if history.threshold:
            history.observe(host, group_of(spec), now, failed_at_once=failure is not None)
        if failure is None:
            self._pauses.pop(host, None)
        elif history.threshold and host not in self._closures:
            if self._is_to_blame(host, now):
                why = f"{history.threshold} tasks in a row failed at once here, and not elsewhere"
                self._close(host, f"{why} ({failure.code})", now, is_for_failures=True)
            for name, closure in list(self._closures.items()):
                if closure.is_for_failures and not self._is_to_blame(name, now):
                    self.reopen(name)

    def _is_to_blame(self, host: str, now: Moment) -> bool:
        others = (each.info.name for each in self._hosts if each.up and each.info.name != host)
        compared = list(islice(others, _MOST_COMPARED))
        return self._history.is_to_blame(host, compared, self._running_on(compared), now)

    def _running_on(self, names: list[str]) -> Iterator[tuple[str, TaskGroup]]:
        for name in names:
            for job in {attempt.job for attempt in self._hosts[name].attempts.values()}:
                yield name, group_of(self._jobs[job].spec)

    def _close(self, host: str, why: str, now: Moment, *, is_for_failures: bool) -> None:
        if host in self._closures:
            return
        first, longest = _AFTER_FAILURES if is_for_failures else _AFTER_FAULTS
        pause = self._pauses[host] = min(max(2 * self._pauses.get(host, 0.0), first), longest)
        self._closures[host] = _Closure(now + pause, is_for_failures)
        self._hosts.set_failing(host, why)

    def reopen(self, host: str) -> bool:
        """Opens a host and forgets its failures. Returns whether it was closed."""
        self._pauses.pop(host, None)
        self._history.runs.pop(host, None)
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
