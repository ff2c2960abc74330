"""Notices the hosts on which Ray frees nothing for rota, so that rota does not wait there for ever.

rota cannot tell a long task of Ray's from an actor that never ends. So after a while it prefers
other hosts. If it has gathered a part of what a job needs, it also gives that back for a while,
since the work that holds the rest may need it to finish. The next such wait is twice as long, so
rota outlasts tasks of any length in the end.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from rota.model.cluster.ray_capacity import Capacity, Demand, HostSupply
from rota.model.units import Seconds

_FIRST_WAIT: Seconds = 60.0  # on a host that has given nothing
_LONGEST_WAIT: Seconds = 600.0
_FIRST_HOLD: Seconds = 120.0  # on a host that has given a part

_RESOURCES = ("cpus", "gpus")


@dataclass
class _Wait:
    """The wait for one resource of one host."""

    since: float | None = None  # its start or its last gain; None unless rota waits
    held: int = 0
    has_gained: bool = False
    timeout: Seconds = _FIRST_WAIT
    ceiling: int = 0  # what rota held when it last stalled
    avoided_until: float = -math.inf
    paused_until: float = -math.inf


class StalledLeases:
    def __init__(self) -> None:
        self._waits: dict[str, dict[str, _Wait]] = defaultdict(
            lambda: {resource: _Wait() for resource in _RESOURCES}
        )
        self._hold = _FIRST_HOLD

    def supply(self, host: str, whole: Capacity, available: Capacity, now: float) -> HostSupply:
        waits = self._waits[host]
        avoided = {key: wait.ceiling for key, wait in waits.items() if now < wait.avoided_until}
        paused = {key: wait.ceiling for key, wait in waits.items() if now < wait.paused_until}

        def limit(ceilings: dict[str, int]) -> Capacity | None:
            capped = Capacity(ceilings.get("cpus", whole.cpus), ceilings.get("gpus", whole.gpus))
            return capped.at_least(available) if ceilings else None

        is_awaited = any(wait.since is not None for wait in waits.values())
        return HostSupply(available, limit(avoided), limit(paused), is_awaited)

    def update(self, demand: Demand, granted: Mapping[str, Capacity], now: float) -> None:
        """`granted` has an entry for each host that there is."""
        for host in self._waits.keys() - granted.keys():
            del self._waits[host]
        for host, held in granted.items():
            entitled = demand.entitled.get(host, Capacity())
            holds_idle = held.at_most(entitled) - demand.in_use.get(host, Capacity()) != Capacity()
            for resource, wait in self._waits[host].items():
                _note_progress(wait, getattr(held, resource), getattr(entitled, resource), now)
                self._stall_if_due(wait, holds_idle, now)

        waits = (wait for of_host in self._waits.values() for wait in of_host.values())
        if not any(wait.since is not None or now < wait.paused_until for wait in waits):
            self._hold = _FIRST_HOLD

    def _stall_if_due(self, wait: _Wait, holds_idle: bool, now: float) -> None:
        timeout = self._hold if holds_idle or wait.has_gained else wait.timeout
        if wait.since is None or now - wait.since < timeout:
            return
        if holds_idle:
            wait.paused_until = now + min(self._hold, _LONGEST_WAIT)
            self._hold *= 2
        # This leaves time to try every other host before this one comes up again.
        wait.avoided_until = max(now, wait.paused_until) + wait.timeout * len(self._waits)
        wait.timeout = min(2 * wait.timeout, _LONGEST_WAIT)
        wait.since, wait.has_gained, wait.ceiling = now, False, wait.held


def _note_progress(wait: _Wait, held: int, entitled: int, now: float) -> None:
    if held > wait.held and wait.since is not None:
        wait.since, wait.has_gained = now, True
        wait.timeout, wait.avoided_until = _FIRST_WAIT, wait.paused_until
    if held >= entitled:
        wait.since, wait.has_gained = None, False
    elif wait.since is None:
        wait.since = now
    wait.held = held
