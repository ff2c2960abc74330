"""Telling a host that fails every task at once from jobs that would fail anywhere.

Such a host always has a free slot, so it would take the whole queue. A run of failures alone
proves nothing: it counts against the host only if like tasks do well on others.
"""

import re
from collections import deque
from collections.abc import Collection, Iterable
from functools import lru_cache

from rota.model.jobs import JobSpec
from rota.model.units import Seconds

AT_ONCE: Seconds = 5.0
_MANY_USERS = 3
_MOST_KINDS, _MOST_HOSTS = 1000, 32

Kind = tuple[str, str]


def kind_of(spec: JobSpec) -> Kind:
    return spec.user, _without_numbers(spec.name)


@lru_cache(maxsize=_MOST_KINDS)
def _without_numbers(name: str) -> str:
    return re.sub(r"\d+", "", name)


class Evidence:
    """`enough` is the length of a run of failures that is worth a verdict."""

    def __init__(self, enough: int) -> None:
        self.enough = enough
        self.runs: dict[str, deque[Kind]] = {}  # by host: its latest tasks, if all have failed
        # By kind and host: how many more must end well there before a failure is lived down.
        self._doubts: dict[Kind, dict[str, int]] = {}

    def observe(self, host: str, kind: Kind, *, failed_at_once: bool) -> None:
        doubts = self._doubts[kind] = self._doubts.pop(kind, {})
        doubt = doubts.pop(host, 0)
        if failed_at_once:
            doubts[host] = self.enough
            self.runs.setdefault(host, deque(maxlen=self.enough)).append(kind)
        else:
            doubts[host] = max(doubt - 1, 0)
            self.runs.pop(host, None)
        if len(doubts) > _MOST_HOSTS:
            del doubts[next(iter(doubts))]
        if len(self._doubts) > _MOST_KINDS:
            del self._doubts[next(iter(self._doubts))]

    def is_to_blame(
        self, host: str, others: Collection[str], running: Iterable[tuple[str, Kind]]
    ) -> bool:
        """`others` are the hosts to compare it with, and `running` has what runs on them."""
        run = self.runs.get(host, ())
        if len(run) < self.enough:
            return False
        kinds = set(run)
        if len({user for user, _ in kinds}) >= _MANY_USERS:
            tried, failing = set(others), set(self.runs)
        else:
            doubts = [each for kind in kinds for each in self._doubts.get(kind, {}).items()]
            failing = {name for name, doubt in doubts if doubt}
            tried = {name for name, _ in doubts} | {name for name, kind in running if kind in kinds}
        failing.discard(host)
        return len(tried - failing - {host}) >= max(len(failing), 1)
