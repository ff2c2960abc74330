"""The known hosts, whether they are up, and the policies that place tasks on them."""

from collections.abc import Iterator

from rota.model.hosts import HostInfo
from rota.model.settings import Settings
from rota.model.units import Moment
from rota.model.usage import Load
from rota.policies.categories import Catalog
from rota.policies.hosts import Host, HostIndex
from rota.policies.load import Gauges
from rota.policies.placement import Placer
from rota.policies.site import MILLI, Site


class HostTable:
    def __init__(self, settings: Settings) -> None:
        self._by_name: dict[str, Host] = {}
        self.slots = 0
        self.down_since: dict[str, Moment] = {}  # oldest first, until they are given up
        self.changed: dict[Host, None] = {}  # so their queues' states are due for a review
        self.configure(settings)

    def configure(self, settings: Settings) -> None:
        """Every pool is empty after this, until the caller books what runs."""
        self.site = Site(settings)
        self.index = HostIndex()
        self.gauges = Gauges(self.site, self.index.hosts)
        self.catalog = Catalog(self.site, self.index)
        self.placer = Placer(self.site, self.index, self.gauges)
        for name, host in self._by_name.items():
            host.furnish(self.site.kind_of(name))
            self._enter(host)

    def __iter__(self) -> Iterator[Host]:
        return iter(self.index.hosts)

    def __getitem__(self, name: str) -> Host:
        return self._by_name[name]

    def get(self, name: str) -> Host | None:
        return self._by_name.get(name)

    def describe(self, info: HostInfo) -> Host:
        """Add a host, or change its size under whatever runs there."""
        host = self._by_name.get(info.name)
        if host is not None and host.info == info:
            return host
        self.slots += info.cpus - (host.info.cpus if host else 0)
        if host is None:
            host = Host(info, len(self._by_name), self.site.kind_of(info.name))
            self._by_name[info.name] = host
        host.resize(info)
        self._enter(host)
        return host

    def _enter(self, host: Host) -> None:
        self._skip_busy_gpus(host)
        self.index.enter(host)
        self.changed[host] = None

    def mark_up(self, host: Host) -> None:
        host.up = True
        self.down_since.pop(host.info.name, None)
        self.changed[host] = None

    def mark_down(self, host: Host, now: Moment) -> None:
        host.up = False
        host.load = None
        host.tickets = {}
        self.down_since.setdefault(host.info.name, now)
        self._skip_busy_gpus(host)
        self.changed[host] = None

    def note_load(self, host: Host, load: Load, now: Moment) -> None:
        host.load = load
        self.gauges.set_time(now)
        if self.gauges.take_report(load) and self.site.watches_cluster:
            self.change_all()
        self._skip_busy_gpus(host)
        for name, pool in self.site.pools.items() if self.site.vocabulary.own else ():
            if isinstance(name, str) and self.site.vocabulary[name].cluster_wide:
                self.gauges.correct(pool, host)
        for key in host.kind.corrected:
            self.gauges.correct(host.pools[key], host)
        if host.kind.corrected:
            self.index.note(host, has_gained=True)
        if host.kind.has_thresholds:
            self.changed[host] = None

    def change_all(self) -> None:
        self.changed = dict.fromkeys(self)

    def _skip_busy_gpus(self, host: Host) -> None:
        """All of them until the host has reported, since only then is it known what others use."""
        skipped = host.info.gpus if host.load is None else host.gpus_used_outside()
        for device in host.info.gpus:
            if (foreign := MILLI * (device in skipped)) != host.gpus[device].foreign:
                host.gpus[device].resize(MILLI, foreign)
