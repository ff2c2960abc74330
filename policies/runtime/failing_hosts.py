"""Tells a host that fails every task at once (a black hole) from jobs that would fail anywhere.

Such a host always has a free slot, so it would drain the whole queue. A run of failures alone
proves nothing. It counts against the host only if similar tasks succeed on other hosts.
"""

import re
from collections import deque
from collections.abc import Iterable
from functools import lru_cache

from rota.model.jobs.job import JobSpec
from rota.model.units import Moment, Seconds

FAST_FAILURE: Seconds = 5.0
_RECENT: Seconds = 300.0  # An older success may be of a script that has since been edited.
_MANY_USERS = 3
_MOST_GROUPS, _MOST_HOSTS = 1000, 32

TaskGroup = tuple[str, str]  # Similar tasks have the same user, and the same name but for digits.
# For a task group on a host: the successes still needed to clear a failure, and when last seen.
_Suspicion = tuple[int, Moment]


def group_of(spec: JobSpec) -> TaskGroup:
    return spec.user, _without_numbers(spec.name)


@lru_cache(maxsize=_MOST_GROUPS)
def _without_numbers(name: str) -> str:
    return re.sub(r"\d+", "", name)


class FailureHistory:
    """Records failures by host. A host is judged after `threshold` of them in a row."""

    def __init__(self, threshold: int) -> None:
        self.threshold = threshold
        self.runs: dict[str, deque[TaskGroup]] = {}  # by host: its latest tasks, if all have failed
        self._suspicions: dict[TaskGroup, dict[str, _Suspicion]] = {}

    def observe(self, host: str, group: TaskGroup, now: Moment, *, failed_at_once: bool) -> None:
        by_host = self._suspicions[group] = self._suspicions.pop(group, {})
        doubt, _ = by_host.pop(host, (0, now))
        if failed_at_once:
            by_host[host] = self.threshold, now
            self.runs.setdefault(host, deque(maxlen=self.threshold)).append(group)
        else:
            by_host[host] = max(doubt - 1, 0), now
            self.runs.pop(host, None)
        if len(by_host) > _MOST_HOSTS:
            del by_host[next(iter(by_host))]
        if len(self._suspicions) > _MOST_GROUPS:
            del self._suspicions[next(iter(self._suspicions))]

    def is_to_blame(
        self, host: str, others: list[str], running: Iterable[tuple[str, TaskGroup]], now: Moment
    ) -> bool:
        """`others` are the hosts to compare it with, and `running` lists what runs on them."""
        run = self.runs.get(host, ())
        if len(run) < self.threshold:
            return False
        groups = set(run)
        if len({user for user, _ in groups}) >= _MANY_USERS:
            tried, failing = set(others), set(self.runs)
        else:
            doubts = [
                (name, doubt)
                for group in groups
                for name, (doubt, at) in self._suspicions.get(group, {}).items()
                if abs(now - at) < _RECENT
            ]
            failing = {name for name, doubt in doubts if doubt}
            tried = {name for name, _ in doubts}
            tried |= {name for name, group in running if group in groups}
        failing.discard(host)
        return len(tried - failing - {host}) >= max(len(failing), 1)
