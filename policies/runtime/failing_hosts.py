"""Telling a host that fails every task at once from jobs that would fail anywhere.

Such a host always has a free slot, so it would take the whole queue. A run of failures alone
proves nothing: it counts against the host only if like tasks do well on others.
"""

import re
from collections import deque
from collections.abc import Collection, Iterable
from functools import lru_cache

from rota.model.jobs.job import JobSpec
from rota.model.units import Moment, Seconds

AT_ONCE: Seconds = 5.0
_RECENT: Seconds = 300.0  # an older success may be of a script that has been edited since
_MANY_USERS = 3
_MOST_LIKENESSES, _MOST_HOSTS = 1000, 32

Likeness = tuple[str, str]  # what like tasks share: a user, and a name less its numbers
# Of like tasks on a host: how many more must end well there to live down a failure, as of when.
_Standing = tuple[int, Moment]


def likeness_of(spec: JobSpec) -> Likeness:
    return spec.user, _without_numbers(spec.name)


@lru_cache(maxsize=_MOST_LIKENESSES)
def _without_numbers(name: str) -> str:
    return re.sub(r"\d+", "", name)


class Evidence:
    """`enough` is the length of a run of failures that is worth a verdict."""

    def __init__(self, enough: int) -> None:
        self.enough = enough
        self.runs: dict[str, deque[Likeness]] = {}  # by host: its latest tasks, if all have failed
        self._standings: dict[Likeness, dict[str, _Standing]] = {}

    def observe(self, host: str, likeness: Likeness, now: Moment, *, failed_at_once: bool) -> None:
        by_host = self._standings[likeness] = self._standings.pop(likeness, {})
        doubt, _ = by_host.pop(host, (0, now))
        if failed_at_once:
            by_host[host] = self.enough, now
            self.runs.setdefault(host, deque(maxlen=self.enough)).append(likeness)
        else:
            by_host[host] = max(doubt - 1, 0), now
            self.runs.pop(host, None)
        if len(by_host) > _MOST_HOSTS:
            del by_host[next(iter(by_host))]
        if len(self._standings) > _MOST_LIKENESSES:
            del self._standings[next(iter(self._standings))]

    def is_to_blame(
        self,
        host: str,
        others: Collection[str],
        running: Iterable[tuple[str, Likeness]],
        now: Moment,
    ) -> bool:
        """`others` are the hosts to compare it with, and `running` has what runs on them."""
        run = self.runs.get(host, ())
        if len(run) < self.enough:
            return False
        likenesses = set(run)
        if len({user for user, _ in likenesses}) >= _MANY_USERS:
            tried, failing = set(others), set(self.runs)
        else:
            doubts = [
                (name, doubt)
                for likeness in likenesses
                for name, (doubt, at) in self._standings.get(likeness, {}).items()
                if abs(now - at) < _RECENT
            ]
            failing = {name for name, doubt in doubts if doubt}
            tried = {name for name, _ in doubts}
            tried |= {name for name, likeness in running if likeness in likenesses}
        failing.discard(host)
        return len(tried - failing - {host}) >= max(len(failing), 1)
