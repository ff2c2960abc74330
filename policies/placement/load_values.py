"""Computes load values: as hosts report them, scaled, and adjusted for tasks that just started."""

import math
from collections.abc import Iterable, Mapping

from rota.model.cluster.resources import Value
from rota.model.cluster.usage import HostLoad
from rota.model.errors import Invalid
from rota.model.units import MILLI, Moment, from_milli
from rota.policies.backfill.timeline import Pool
from rota.policies.placement.host_classes import HostClasses, host_key, queue_key
from rota.policies.placement.host_index import Host

_LOAD_AVERAGES = {"short": 0, "avg": 1, "long": 2}


class LoadValues:
    def __init__(self, classes: HostClasses, hosts: Iterable[Host]) -> None:
        self._classes = classes
        self._hosts = hosts
        own = classes.catalog.site_defined
        self._cluster_names = [name for name, resource in own.items() if resource.cluster_wide]
        self._cluster: dict[str, Value] = {}
        self.adjusts_cluster = any(name in classes.adjustments for name in self._cluster_names)
        self._cluster_new_slots = 0.0
        self.now: Moment = 0.0

    def take_report(self, load: HostLoad) -> bool:
        """Stores the report's cluster-wide values, and returns whether any of them changed."""
        before = dict(self._cluster)
        for name in self._cluster_names:
            if (value := self._sensed(load, name)) is not None:
                self._cluster[name] = value
        return self._cluster != before

    def set_time(self, now: Moment) -> None:
        self.now = now
        if self.adjusts_cluster:
            self._cluster_new_slots = sum(map(self.new_slots, self._hosts))

    def new_slots(self, host: Host) -> float:
        """Counts the host's newly taken slots. Each decays from 1 at its task's start to 0."""
        decay = self._classes.settings.load.adjustment_decay
        return sum(
            slots * max(1 - (self.now - attempt.started_at) / decay, 0.0)
            for attempt, _, slots in host.occupants()
            if attempt.started_at is not None
        )

    def value(self, host: Host, queue: str, name: str, *, adjusted: bool = True) -> Value | None:
        """For a consumable, returns the least that is free in the queue, host or cluster."""
        if self._classes.catalog[name].consumable:
            keys = (queue_key(queue, name), host_key(name))
            pools = [*map(host.pools.get, keys), self._classes.pools.get(name)]
            if free := [pool.free / MILLI for pool in pools if pool is not None]:
                return min(free)
        fixed = self._classes.fixed_value(host.host_class, queue, name)
        return self.reported(host, name, adjusted=adjusted) if fixed is None else fixed

    def reported(self, host: Host, name: str, *, adjusted: bool = True) -> Value | None:
        is_cluster_wide = name in self._cluster_names
        value = self._cluster.get(name) if is_cluster_wide else self._raw(host, name)
        if value is None or isinstance(value, str | bool):
            return value
        value *= 1.0 if is_cluster_wide else host.host_class.scaling.get(name, 1.0)
        if not adjusted or name not in self._classes.adjustments:
            return value
        new_slots = self._cluster_new_slots if is_cluster_wide else self.new_slots(host)
        change = self._classes.adjustments[name] * new_slots
        if name.startswith("np_"):
            change /= max(host.info.cpus, 1)
        rises_with_load = self._classes.catalog[name].relation in (">=", ">")
        return value + change if rises_with_load else value - change

    def exceeded_threshold(
        self, host: Host, queue: str, thresholds: Mapping[str, str], *, adjusted: bool
    ) -> str | None:
        """Describes the first threshold that is exceeded. A missing value exceeds none."""
        for word, text in thresholds.items():
            name, limit = self._classes.catalog.read(word, text)
            value = self.value(host, queue, name, adjusted=adjusted)
            if value is None:
                continue
            resource = self._classes.catalog[name]
            pair = (limit, value) if isinstance(limit, str) else (value, limit)
            if resource.relation_holds(*pair):
                shown = resource.format(round(value, 2) if type(value) is float else value)
                return f"{name} is {shown}, and its threshold {resource.format(limit)}"
        return None

    def score(self, host: Host, queue: str) -> float:
        """Scores a host. The lowest wins, and one that lacks a value of the formula comes last."""
        if self._classes.formula is None:
            return -host.cpus.free

        def lookup(word: str) -> float:
            value = self.value(host, queue, self._classes.catalog.name_of(word))
            return math.nan if value is None or isinstance(value, str) else float(value)

        try:
            score = self._classes.formula.value(lookup)
        except ArithmeticError:
            return math.inf
        return math.inf if math.isnan(score) else score

    def correct_capacity(self, pool: Pool, host: Host) -> None:
        """If a host reports less free than rota's tasks explain, the rest is used externally."""
        value = self.reported(host, pool.label.name)
        external = 0
        if isinstance(value, int | float):
            reported_free = round(min(max(value * MILLI, 0), pool.capacity))
            external = max(pool.capacity - pool.used - reported_free, 0)
        if external != pool.external:
            pool.resize(pool.capacity, external)

    def _raw(self, host: Host, name: str) -> Value | None:
        info, load = host.info, host.load
        if name in info.capabilities:
            return info.capabilities[name]
        known: dict[str, Value] = {
            "hostname": info.name,
            "arch": info.arch,
            "num_proc": info.cpus,
            "mem_total": info.memory,
            "cpus_free": from_milli(host.cpus.free),
            "cpus_used": from_milli(host.cpus.used),
        }
        if name in known or load is None:
            return known.get(name)
        if (sensed := self._sensed(load, name)) is not None:
            return sensed
        if (span := _LOAD_AVERAGES.get(name.removeprefix("np_").removeprefix("load_"))) is not None:
            return load.load_averages[span] / (max(info.cpus, 1) if name.startswith("np_") else 1)
        return {
            "cpu": load.cpu_percent,
            "mem_free": load.memory_available,
            "mem_used": max(info.memory - load.memory_available, 0),
            "swap_used": load.swap_used,
            "swap_free": load.swap - load.swap_used,
            "scratch_free": load.scratch_free,
        }.get(name)

    def _sensed(self, load: HostLoad, name: str) -> Value | None:
        """Reads a sensor's value. A sensor may give sizes and times as plain bytes and seconds."""
        value, resource = load.sensors.get(name), self._classes.catalog[name]
        if value is None or resource.type == "string":
            return f"{value}".removesuffix(".0") if isinstance(value, float) else value
        if isinstance(value, float):
            return bool(value) if resource.type == "flag" else value
        try:
            return resource.parse(value)
        except Invalid:
            return None
