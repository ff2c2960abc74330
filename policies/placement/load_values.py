"""Load values: as reported, scaled, and adjusted for tasks that are too new to show in them."""

import math
from collections.abc import Iterable, Mapping

from rota.model.cluster.resources import Value
from rota.model.cluster.usage import Load
from rota.model.errors import Invalid
from rota.model.units import Moment
from rota.policies.backfill.timeline import Pool
from rota.policies.placement.host_classes import MILLI, Site, host_key, queue_key
from rota.policies.placement.host_index import Host

_SPANS = {"short": 0, "avg": 1, "long": 2}


class Gauges:
    def __init__(self, site: Site, hosts: Iterable[Host]) -> None:
        self._site = site
        self._hosts = hosts
        own = site.vocabulary.own
        self._cluster_names = [name for name, resource in own.items() if resource.cluster_wide]
        self._cluster: dict[str, Value] = {}
        self.adjusts_cluster = any(name in site.adjustments for name in self._cluster_names)
        self._cluster_novelty = 0.0
        self.now: Moment = 0.0

    def take_report(self, load: Load) -> bool:
        """Says whether a value for the whole cluster has changed."""
        before = dict(self._cluster)
        for name in self._cluster_names:
            if (value := self._sensed(load, name)) is not None:
                self._cluster[name] = value
        return self._cluster != before

    def set_time(self, now: Moment) -> None:
        self.now = now
        if self.adjusts_cluster:
            self._cluster_novelty = sum(map(self.novelty, self._hosts))

    def novelty(self, host: Host) -> float:
        """Its slots, each counting from 1 when its task starts down to 0."""
        decay = self._site.settings.load.adjustment_decay
        return sum(
            slots * max(1 - (self.now - attempt.started_at) / decay, 0.0)
            for attempt, _, slots in host.occupants()
            if attempt.started_at is not None
        )

    def value(self, host: Host, queue: str, name: str, *, adjusted: bool = True) -> Value | None:
        """Of a consumable, what is free at the tightest of its levels."""
        if self._site.vocabulary[name].consumable:
            keys = (queue_key(queue, name), host_key(name))
            pools = [*map(host.pools.get, keys), self._site.pools.get(name)]
            if free := [pool.free / MILLI for pool in pools if pool is not None]:
                return min(free)
        fixed = self._site.fixed(host.kind, queue, name)
        return self.reported(host, name, adjusted=adjusted) if fixed is None else fixed

    def reported(self, host: Host, name: str, *, adjusted: bool = True) -> Value | None:
        is_cluster_wide = name in self._cluster_names
        value = self._cluster.get(name) if is_cluster_wide else self._raw(host, name)
        if value is None or isinstance(value, str | bool):
            return value
        value *= 1.0 if is_cluster_wide else host.kind.scaling.get(name, 1.0)
        if not adjusted or name not in self._site.adjustments:
            return value
        novelty = self._cluster_novelty if is_cluster_wide else self.novelty(host)
        change = self._site.adjustments[name] * novelty
        if name.startswith("np_"):
            change /= max(host.info.cpus, 1)
        return (
            value + change
            if self._site.vocabulary[name].relation in (">=", ">")
            else value - change
        )

    def tripped(
        self, host: Host, queue: str, thresholds: Mapping[str, str], *, adjusted: bool
    ) -> str | None:
        """The first threshold that is passed, in words. A value that is missing passes none."""
        for word, text in thresholds.items():
            name, limit = self._site.vocabulary.read(word, text)
            value = self.value(host, queue, name, adjusted=adjusted)
            if value is None:
                continue
            resource = self._site.vocabulary[name]
            pair = (limit, value) if isinstance(limit, str) else (value, limit)
            if resource.relates(*pair):
                shown = resource.format(round(value, 2) if type(value) is float else value)
                return f"{name} is {shown}, and its threshold {resource.format(limit)}"
        return None

    def score(self, host: Host, queue: str) -> float:
        """The lowest is preferred, and a host that lacks a value of the formula comes last."""
        if self._site.formula is None:
            return -host.cpus.free

        def lookup(word: str) -> float:
            value = self.value(host, queue, self._site.vocabulary.name_of(word))
            return math.nan if value is None or isinstance(value, str) else float(value)

        try:
            score = self._site.formula.value(lookup)
        except ArithmeticError:
            return math.inf
        return math.inf if math.isnan(score) else score

    def correct(self, pool: Pool, host: Host) -> None:
        """Capacity correction: what a report lacks beyond the tasks' share is used from outside."""
        value = self.reported(host, pool.topic.name)
        foreign = 0
        if isinstance(value, int | float):
            foreign = max(
                pool.capacity - pool.used - round(min(max(value * MILLI, 0), pool.capacity)), 0
            )
        if foreign != pool.foreign:
            pool.resize(pool.capacity, foreign)

    def _raw(self, host: Host, name: str) -> Value | None:
        info, load = host.info, host.load
        if name in info.capabilities:
            return info.capabilities[name]
        known: dict[str, Value] = {
            "hostname": info.name,
            "arch": info.arch,
            "num_proc": info.cpus,
            "mem_total": info.memory,
            "cpus_free": host.cpus.free,
            "cpus_used": host.cpus.used,
        }
        if name in known or load is None:
            return known.get(name)
        if (sensed := self._sensed(load, name)) is not None:
            return sensed
        if (span := _SPANS.get(name.removeprefix("np_").removeprefix("load_"))) is not None:
            return load.load_averages[span] / (max(info.cpus, 1) if name.startswith("np_") else 1)
        return {
            "cpu": load.cpu_percent,
            "mem_free": load.memory_available,
            "mem_used": max(info.memory - load.memory_available, 0),
            "swap_used": load.swap_used,
            "swap_free": load.swap - load.swap_used,
            "scratch_free": load.scratch_free,
        }.get(name)

    def _sensed(self, load: Load, name: str) -> Value | None:
        """A sensor may give sizes and times as bare bytes and seconds."""
        value, resource = load.sensors.get(name), self._site.vocabulary[name]
        if value is None or resource.type == "string":
            return f"{value}".removesuffix(".0") if isinstance(value, float) else value
        if isinstance(value, float):
            return bool(value) if resource.type == "flag" else value
        try:
            return resource.parse(value)
        except Invalid:
            return None
