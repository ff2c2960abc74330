"""Keeps the known hosts, whether they are up, and the policies that place tasks on them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from msgspec.structs import replace

from rota.model.cluster.hosts import HostInfo
from rota.model.cluster.ray_capacity import Lease
from rota.model.cluster.resources import Resource
from rota.model.cluster.usage import HostLoad
from rota.model.jobs.job import JobSpec
from rota.model.jobs.limits import UNRESERVED_ALLOWANCE
from rota.model.settings.site import Settings
from rota.model.units import Moment
from rota.policies.order.job_categories import Categories
from rota.policies.placement.host_classes import MILLI, HostClass, HostClasses
from rota.policies.placement.host_index import Host, HostIndex
from rota.policies.placement.host_selection import Placer
from rota.policies.placement.load_values import LoadValues
from rota.policies.placement.packing.request_mix import RequestMix


class HostTable:
    def __init__(self, settings: Settings, advertised: dict[str, Resource] | None = None) -> None:
        self.advertised = {} if advertised is None else advertised
        self._leases: dict[str, Lease | None] = {}  # by name, since a lease can precede its host
        self.unleased_cpus = 0
        self.leaving: dict[Host, Moment] = {}  # with their deadlines
        self._by_name: dict[str, Host] = {}
        self.failing: dict[str, str] = {}  # why each quarantined host is closed
        self.slots = 0
        self.down_since: dict[str, Moment] = {}  # oldest first, until their grace time is over
        self.past_grace: dict[str, Moment] = {}  # and from then on, until their tasks are given up
        self.changed: dict[Host, None] = {}  # those whose queue states must be recomputed
        self.request_mix = RequestMix()
        self.configure(settings)

    def configure(self, settings: Settings) -> None:
        """Rebuilds all pools. They are empty until the caller charges the running tasks again."""
        self.classes = HostClasses(settings, self.advertised)
        self.index = HostIndex()
        self.loads = LoadValues(self.classes, self.index.hosts)
        self.categories = Categories(self.classes, self.index)
        self.placer = Placer(self.classes, self.index, self.loads, self.request_mix)
        for position, host in enumerate(self._by_name.values()):
            host.reset_pools(position, self._class_of(host.info))
            self._enter(host)

    def __iter__(self) -> Iterator[Host]:
        return iter(self.index.hosts)

    def __getitem__(self, name: str) -> Host:
        return self._by_name[name]

    def get(self, name: str) -> Host | None:
        return self._by_name.get(name)

    def note_request(self, spec: JobSpec) -> None:
        """Adds a job to the mix of requests for which packing keeps room."""
        request = spec.request
        if request.resources.gpu_count:
            cpus = self.categories.of(spec).alternatives[0].cpus_per_host
            need = replace(request.resources, cpus=cpus, memory=request.memory_with(cpus))
            self.request_mix.add(need, spec.size * request.host_count)

    def add_or_update(self, info: HostInfo) -> Host:
        """Adds a host, or changes its size while its tasks keep running."""
        host = self._by_name.get(info.name)
        if host is not None and host.info == info:
            return host
        self.slots += info.cpus - (host.info.cpus if host else 0)
        if host is None:
            host = self._by_name[info.name] = Host(info, len(self._by_name), self._class_of(info))
        self._resize(host, info, self._leases.get(info.name))
        self._enter(host)
        return host

    def _class_of(self, info: HostInfo) -> HostClass:
        return self.classes.class_of(info.name, {**info.labels, **info.custom})

    def add_advertised(self, infos: list[HostInfo]) -> bool:
        """Adds the hosts' resources for the next `configure`, and returns whether any is new."""
        before = len(self.advertised)
        for info in infos:
            for name in info.custom:
                self.advertised.setdefault(name, Resource("number", consumable=True, per="host"))
            for name in info.labels:
                self.advertised.setdefault(name, Resource("string"))
        return len(self.advertised) > before

    def forget(self, gone: list[Host]) -> None:
        """Removes hosts. The caller must call `configure` next."""
        for host in gone:
            del self._by_name[host.info.name]
            self.slots -= host.info.cpus
            self.unleased_cpus -= host.unleased_cpus
            self.down_since.pop(host.info.name, None)
            self.past_grace.pop(host.info.name, None)
            self.changed.pop(host, None)

    def set_lease(self, name: str, lease: Lease | None) -> None:
        self._leases[name] = lease
        if (host := self.get(name)) is not None:
            self._lease(host, lease)
            self.changed[host] = None

    @contextmanager
    def as_if_leased(self, leases: Mapping[Host, Lease | None]) -> Iterator[None]:
        for host, lease in leases.items():
            self._lease(host, lease)
        try:
            yield
        finally:
            for host in leases:
                self._lease(host, self._leases.get(host.info.name))

    def _lease(self, host: Host, lease: Lease | None) -> None:
        if lease != host.lease:
            self._resize(host, host.info, lease)
            self._skip_busy_gpus(host)
            self.index.update(host, has_gained=True)

    def _resize(self, host: Host, info: HostInfo, lease: Lease | None) -> None:
        self.unleased_cpus -= host.unleased_cpus
        host.lease = lease
        host.resize(info)
        self.unleased_cpus += host.unleased_cpus

    def _enter(self, host: Host) -> None:
        self._skip_busy_gpus(host)
        self.index.add(host)
        self.changed[host] = None

    def mark_up(self, host: Host) -> None:
        host.up = True
        self.past_grace.pop(host.info.name, None)
        self.down_since.pop(host.info.name, None)
        self.changed[host] = None

    def mark_down(self, host: Host, now: Moment) -> None:
        host.up = False
        self.leaving.pop(host, None)
        host.load = None
        host.tickets = {}
        self.down_since.setdefault(host.info.name, now)
        self._skip_busy_gpus(host)
        self.changed[host] = None

    def set_failing(self, name: str, why: str | None) -> None:
        if why is None:
            self.failing.pop(name, None)
        else:
            self.failing[name] = why
        if (host := self.get(name)) is not None:
            self.changed[host] = None

    def note_load(self, host: Host, load: HostLoad, now: Moment) -> None:
        host.load = load
        self.loads.set_time(now)
        if self.loads.take_report(load) and self.classes.watches_cluster:
            self.change_all()
        self._skip_busy_gpus(host)
        for name, pool in self.classes.pools.items() if self.classes.catalog.site_defined else ():
            if isinstance(name, str) and self.classes.catalog[name].cluster_wide:
                self.loads.correct_capacity(pool, host)
        for key in host.host_class.corrected:
            self.loads.correct_capacity(host.pools[key], host)
        if host.host_class.corrected:
            self.index.update(host, has_gained=True)
        if host.host_class.has_thresholds:
            self.changed[host] = None

    def count_unreserved(self, host: Host) -> None:
        """Withholds the memory used by tasks that asked for none, or the host would end them."""
        using = [
            live.current.rss
            for key, live in host.live.items()
            if key in host.attempts and not host.attempts[key].total.memory
        ]
        used = sum(using) if max(using, default=0) > UNRESERVED_ALLOWANCE else 0
        if used != (pool := host.pools["memory"]).external:
            has_gained = used < pool.external
            pool.resize(pool.capacity, used)
            self.index.update(host, has_gained=has_gained)

    def change_all(self) -> None:
        self.changed = dict.fromkeys(self)

    def _skip_busy_gpus(self, host: Host) -> None:
        """Withholds GPUs that others use or that have failed, and all until the host reports."""
        busy = host.info.gpus if host.load is None else host.gpus_used_outside()
        skipped = {*busy, *host.gpus_out_of_service(), *host.unleased_gpus}
        for device in host.info.gpus:
            if (external := MILLI if device in skipped else 0) != host.gpus[device].external:
                host.gpus[device].resize(MILLI, external)
                self.index.update(host, has_gained=False)
