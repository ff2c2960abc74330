"""The known hosts, and what is free on each."""

from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

from rota.model.hosts import HostInfo, HostView
from rota.model.jobs import Cause, Resources
from rota.model.units import Moment, plural
from rota.model.usage import Live, Load
from rota.policies import gpus, matching
from rota.policies.gpus import WHOLE, Device
from rota.policies.matching import Capacity, HostMask

_FEW_HOSTS = 8


class Host:
    __slots__ = (
        "column",
        "gpus_taken",
        "info",
        "live",
        "load",
        "running",
        "stale",
        "tickets",
        "up",
    )

    def __init__(self, info: HostInfo, column: int) -> None:
        self.info = info
        self.column = column
        self.up = False
        self.running = 0
        self.gpus_taken: Counter[str] = Counter()
        self.stale: set[int] = set()  # attempts that were given up but turned out to be running
        self.tickets: dict[int, float] = {}  # by attempt, as it was last told them
        self.load: Load | None = None
        self.live: dict[int, Live] = {}  # by attempt

    def all_gpus(self) -> list[Device]:
        return [Device(device, name, WHOLE) for device, name in self.info.gpus.items()]

    def free_gpus(self) -> list[Device]:
        """None until the host has reported, since only then is it known what others use."""
        if self.load is None:
            return []
        skipped = self.gpus_used_outside()
        devices = (each for each in self.all_gpus() if each.id not in skipped)
        return [each._replace(free=WHOLE - self.gpus_taken[each.id]) for each in devices]

    def gpus_used_outside(self) -> list[str]:
        busy = [gpu for gpu in self.load.gpus if gpu.outside_pids] if self.load else []
        return [device for device in self.info.gpus if any(gpu.is_device(device) for gpu in busy)]


class HostTable:
    def __init__(self) -> None:
        self._by_name: dict[str, Host] = {}
        self._by_column: list[Host] = []
        self._total: Capacity = np.zeros((len(matching.ROWS), 1), np.int64)
        self._free: Capacity = self._total.copy()
        self._open: HostMask = np.zeros(1, np.bool_)
        self._has_gpus: HostMask = self._open.copy()
        self.slots = 0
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

        self.slots += info.cpus - int(self._total[matching.CPUS, host.column])
        host.info = info
        self._has_gpus[host.column] = bool(info.gpus)
        total = matching.column(info.resources)
        self._free[:, host.column] += total - self._total[:, host.column]
        self._total[:, host.column] = total
        return host

    def _grow(self) -> None:
        self._total = np.hstack([self._total, np.zeros_like(self._total)])
        self._free = np.hstack([self._free, np.zeros_like(self._free)])
        self._open = np.hstack([self._open, np.zeros_like(self._open)])
        self._has_gpus = np.hstack([self._has_gpus, np.zeros_like(self._has_gpus)])

    def mark_up(self, host: Host) -> None:
        host.up = True
        self.down_since.pop(host.info.name, None)
        self._open[host.column] = not host.stale
        self._freed.add(host.column)

    def mark_down(self, host: Host, now: Moment) -> None:
        host.up = False
        host.load = None
        host.tickets = {}
        self.down_since.setdefault(host.info.name, now)
        self._open[host.column] = False

    def note_load(self, host: Host, load: Load) -> None:
        before = host.free_gpus()
        host.load = load
        if host.free_gpus() != before:
            self._freed.add(host.column)

    def place(self, need: Resources) -> Host | None:
        """A host with room. A refused request is not tried again until room has appeared."""
        if self._freed:
            self._reconsider()
        if need in self._refused:
            return None
        column = matching.choose(self._free, self._with_room(need))
        if column is None:
            self._refused.add(need)
            return None
        return self._by_column[column]

    def _reconsider(self) -> None:
        if len(self._freed) > _FEW_HOSTS:
            self._refused.clear()
        for column in self._freed if self._refused else ():
            cpus, memory = self._free[:, column].tolist()
            devices = self._by_column[column].free_gpus()
            self._refused = {
                need
                for need in self._refused
                if need.cpus > cpus
                or need.memory > max(memory, 0)
                or (need.gpus and gpus.choose(devices, need) is None)
            }
        self._freed.clear()

    def _with_room(self, need: Resources) -> HostMask:
        return self._with_gpus(
            matching.fitting(self._free, need) & self._open, need, Host.free_gpus
        )

    def _with_gpus(
        self, hosts: HostMask, need: Resources, devices: Callable[[Host], list[Device]]
    ) -> HostMask:
        if need.gpus:
            hosts = hosts & self._has_gpus
            for column in np.flatnonzero(hosts).tolist():
                hosts[column] = gpus.choose(devices(self._by_column[column]), need) is not None
        return hosts

    def take(self, host: Host, need: Resources, devices: tuple[str, ...]) -> None:
        self._free[:, host.column] -= matching.column(need)
        for device in devices:
            host.gpus_taken[device] += gpus.share_of_each(need)
        host.running += 1

    def give_back(self, host: Host, need: Resources, devices: tuple[str, ...]) -> None:
        self._free[:, host.column] += matching.column(need)
        for device in devices:
            host.gpus_taken[device] -= gpus.share_of_each(need)
        host.running -= 1
        self._freed.add(host.column)

    def large_enough(self, need: Resources) -> HostMask:
        return self._with_gpus(matching.fitting(self._total, need), need, Host.all_gpus)

    def has_host_for(self, need: Resources) -> bool:
        return bool((self.large_enough(need) & self._open).any())

    def room_for(self, need: Resources) -> int:
        """How many such tasks could start at once."""
        return sum(
            min(room, gpus.room_for(host.free_gpus(), need)) if need.gpus else room
            for host, room in zip(self, matching.room_on_each(self._free, need), strict=False)
            if self._open[host.column]
        )

    def never_fits(self, need: Resources) -> Cause | None:
        if self.large_enough(need).any():
            return None
        return matching.too_large([host.info for host in self], need)

    def refusal(self, need: Resources) -> Cause | None:
        usable = self.large_enough(need) & self._open
        if not usable.any():
            down = Cause("hosts_down", f"no host that is large enough for {need} is up")
            return self.never_fits(need) or down
        if self._with_room(need).any():
            return None
        if self._with_gpus(usable, need, Host.free_gpus).any():
            return matching.shortage(self._free, usable, need)

        outside = sum(len(host.gpus_used_outside()) for host in self if usable[host.column])
        others = f", with {plural(outside, 'GPU')} in use outside rota" if outside else ""
        return Cause("gpus", f"needs {need.gpus_in_words}; no host has that free{others}")

    def view(self, host: Host) -> HostView:
        cpus, memory = (self._total[:, host.column] - self._free[:, host.column]).tolist()
        used = Resources(cpus, memory, host.gpus_taken.total() / WHOLE)
        state = "down" if not host.up else "cleaning" if host.stale else "up"
        return HostView(host.info, state, used, host.running, host.load)
