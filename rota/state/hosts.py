"""The known hosts, and what is free on each."""

from collections.abc import Iterator

import numpy as np

from rota.model.hosts import HostInfo, HostView
from rota.model.jobs import Cause, Resources
from rota.model.units import Moment
from rota.policies import matching
from rota.policies.matching import Capacity, HostMask

_FEW_HOSTS = 8


class Host:
    __slots__ = ("column", "gpus_taken", "info", "running", "stale", "up")

    def __init__(self, info: HostInfo, column: int) -> None:
        self.info = info
        self.column = column
        self.up = False
        self.running = 0
        self.gpus_taken: set[str] = set()
        self.stale: set[int] = set()  # attempts that were given up but turned out to be running


class HostTable:
    def __init__(self) -> None:
        self._by_name: dict[str, Host] = {}
        self._by_column: list[Host] = []
        self._total: Capacity = np.zeros((len(matching.ROWS), 1), np.int64)
        self._free: Capacity = self._total.copy()
        self._open: HostMask = np.zeros(1, np.bool_)
        self._refused: set[Resources] = set()
        self._freed: set[int] = set()  # the columns that gained room since the last refusal
        self.down_since: dict[str, Moment] = {}  # oldest first, until they are given up

    def __iter__(self) -> Iterator[Host]:
        return iter(self._by_column)

    def __getitem__(self, name: str) -> Host:
        return self._by_name[name]

    def get(self, name: str) -> Host | None:
        return self._by_name.get(name)

    def describe(self, info: HostInfo) -> Host:
        """Add a host, or change its size under whatever runs there."""
        host = self._by_name.get(info.name)
        if host is None:
            host = self._by_name[info.name] = Host(info, len(self._by_column))
            self._by_column.append(host)
            if host.column == len(self._open):
                self._grow()

        host.info = info
        total = matching.column(info.resources)
        self._free[:, host.column] += total - self._total[:, host.column]
        self._total[:, host.column] = total
        return host

    def _grow(self) -> None:
        self._total = np.hstack([self._total, np.zeros_like(self._total)])
        self._free = np.hstack([self._free, np.zeros_like(self._free)])
        self._open = np.hstack([self._open, np.zeros_like(self._open)])

    def mark_up(self, host: Host) -> None:
        host.up = True
        self.down_since.pop(host.info.name, None)
        self._open[host.column] = not host.stale
        self._freed.add(host.column)

    def mark_down(self, host: Host, now: Moment) -> None:
        host.up = False
        self.down_since.setdefault(host.info.name, now)
        self._open[host.column] = False

    def place(self, need: Resources) -> Host | None:
        """A host with room. A refused request is not tried again until room has appeared."""
        if self._freed:
            self._reconsider()
        if need in self._refused:
            return None
        column = matching.choose(self._free, self._open, need)
        if column is None:
            self._refused.add(need)
            return None
        return self._by_column[column]

    def _reconsider(self) -> None:
        if len(self._freed) > _FEW_HOSTS:
            self._refused.clear()
        for column in self._freed if self._refused else ():
            cpus, memory, gpus = self._free[:, column].tolist()
            self._refused = {
                need
                for need in self._refused
                if need.cpus > cpus or need.memory > max(memory, 0) or need.gpus > max(gpus, 0)
            }
        self._freed.clear()

    def choose_gpus(self, host: Host, need: Resources) -> tuple[str, ...]:
        return tuple([gpu for gpu in host.info.gpus if gpu not in host.gpus_taken][: need.gpus])

    def take(self, host: Host, need: Resources, gpus: tuple[str, ...]) -> None:
        self._free[:, host.column] -= matching.column(need)
        host.gpus_taken.update(gpus)
        host.running += 1

    def give_back(self, host: Host, need: Resources, gpus: tuple[str, ...]) -> None:
        self._free[:, host.column] += matching.column(need)
        host.gpus_taken.difference_update(gpus)
        host.running -= 1
        self._freed.add(host.column)

    def large_enough(self, need: Resources) -> HostMask:
        return matching.fitting(self._total, need)

    def room_for(self, need: Resources) -> int:
        return matching.room_for(self._free, self._open, need)

    def never_fits(self, need: Resources) -> Cause | None:
        if self.large_enough(need).any():
            return None
        return matching.too_large([host.info for host in self], need)

    def refusal(self, need: Resources) -> Cause | None:
        usable = self.large_enough(need) & self._open
        return self.never_fits(need) or matching.shortage(self._free, usable, need)

    def view(self, host: Host) -> HostView:
        used = self._total[:, host.column] - self._free[:, host.column]
        state = "down" if not host.up else "cleaning" if host.stale else "up"
        return HostView(host.info, state, Resources(*used.tolist()), host.running)
