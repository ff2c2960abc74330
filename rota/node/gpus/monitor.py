"""Turns each reading of the GPUs into their loads, the tasks' usage, and the tasks to stop."""

import math
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from rota.model.cluster.usage import GpuLoad, IdleGpu, LiveUsage
from rota.model.jobs.job import Cause
from rota.model.messages.host_orders import Start
from rota.model.units import Seconds
from rota.node.gpus import limits
from rota.node.gpus.attribution import Attribution, GpuUse, attribute
from rota.node.gpus.devices import Gpu, Reading
from rota.node.gpus.inventory import GpuInventory
from rota.node.usage.sampler import Sample
from rota.node.usage.task_meter import Meter

_OUTSIDE_PAUSE: Seconds = 60.0  # An outside process that computed this recently has only paused.
_LONGEST_GAP: Seconds = 30.0  # how late a reading may be, and still continue a GPU's idleness


class GpuMonitor:
    def __init__(self, inventory: GpuInventory, host: str) -> None:
        self._inventory, self._host = inventory, host
        self._reading: Reading | None = None
        self._read_at = -math.inf
        self._grace = limits.GracePeriods()
        self._computed_at: dict[tuple[str, int], float] = {}  # by UUID and outside pid
        self.loads: list[GpuLoad] = []

    def update(
        self,
        orders: Collection[Start],
        samples: Mapping[int, Sample],
        meters: Mapping[int, Meter],
        interval: Seconds,
    ) -> dict[int, Cause]:
        """Charges the tasks, and returns those to stop. `orders` include any that just ended."""
        if self._inventory.reading is self._reading:
            return {}
        self._reading, now = self._inventory.reading, time.monotonic()
        if now - self._read_at > interval + _LONGEST_GAP:  # The tasks may have computed meanwhile.
            for meter in meters.values():
                meter.live.idle_gpus = ()
        self._read_at = now
        gpus = {gpu.uuid: gpu for gpu in self._reading.gpus}
        owners = {m.process.pid: key for key in samples for m in samples[key].all_processes}
        holders = defaultdict[str | None, dict[int, float]](dict)
        for order in orders:
            for key in order.gpus:
                holders[self._inventory.uuid_of(key)][order.attempt] = min(order.resources.gpus, 1)
        uses = {uuid: attribute(gpu, holders[uuid], owners) for uuid, gpu in gpus.items()}

        outside = self._outside_users(gpus, uses, now)
        keys = () if self._inventory.is_unmeasured else self._inventory.offered_ids
        self.loads = [self._load(key, gpus, outside) for key in keys]
        for order in orders:
            if order.attempt in meters:
                self._charge(order, meters[order.attempt], gpus, uses)
        return self._grace.expired(self._violations(self._reading.gpus, orders, samples), now)

    def _outside_users(
        self, gpus: dict[str, Gpu], uses: dict[str, Attribution], now: float
    ) -> dict[str, tuple[int, ...]]:
        """Returns the outside processes that keep jobs off each GPU. An idle context does not."""
        computed_at, users = {}, {}
        for uuid, (_, outside) in uses.items():
            for pid, use in outside.items():
                last = now if use.busy else self._computed_at.get((uuid, pid))
                if last is not None and now - last < _OUTSIDE_PAUSE:
                    computed_at[uuid, pid] = last
            is_full = sum(use.memory for use in outside.values()) > gpus[uuid].context_allowance
            users[uuid] = tuple(pid for pid in outside if is_full or (uuid, pid) in computed_at)
        self._computed_at = computed_at
        return users

    def _load(self, key: str, gpus: dict[str, Gpu], outside: dict[str, tuple[int, ...]]) -> GpuLoad:
        uuid, fault = self._inventory.uuid_of(key) or "", self._inventory.fault(key)
        if (gpu := gpus.get(uuid)) is None:
            seen = self._inventory.last_seen(key)
            return GpuLoad(key, uuid, seen.type if seen else "", None, None, None, fault=fault)
        measures = gpu.percent, gpu.memory_used, gpu.memory
        return GpuLoad(key, uuid, gpu.type, *measures, outside[uuid], fault)

    def _charge(
        self, order: Start, meter: Meter, gpus: dict[str, Gpu], uses: dict[str, Attribution]
    ) -> None:
        by_uuid: dict[str | None, GpuUse] = {
            uuid: each.by_attempt[order.attempt]
            for uuid, each in uses.items()
            if order.attempt in each.by_attempt
        }
        by_id = {key: by_uuid.get(self._inventory.uuid_of(key)) for key in order.gpus}
        measured = {key: use for key, use in by_id.items() if use is not None}

        meter.live.idle_gpus = tuple(self._idle_gpus(meter.live, measured, gpus, uses))
        if by_uuid:
            busy = sum(use.busy for use in by_uuid.values())
            memory = sum(use.memory for use in by_uuid.values())
            meter.charge_gpus(busy, memory, min(order.resources.gpus, len(measured)))
        else:
            meter.skip_gpus()

    def _idle_gpus(
        self,
        live: LiveUsage,
        own: dict[str, GpuUse],
        gpus: dict[str, Gpu],
        uses: dict[str, Attribution],
    ) -> Iterator[IdleGpu]:
        """A process outside rota may compute for the task, as one in a Docker container does."""
        earlier = {gpu.id: gpu.since for gpu in live.idle_gpus}
        for key, use in own.items():
            uuid = self._inventory.uuid_of(key) or ""
            if not use.busy and not any(each.busy for each in uses[uuid].outside.values()):
                since, is_measured = (
                    earlier.get(key, live.run_seconds),
                    gpus[uuid].percent is not None,
                )
                seconds = live.run_seconds - since
                yield IdleGpu(self._host, key, since, use.memory, seconds, is_measured)

    def _violations(
        self, gpus: list[Gpu], orders: Collection[Start], samples: Mapping[int, Sample]
    ) -> dict[limits.Violation, Cause]:
        seen = {}
        for order in orders if gpus else ():
            granted = [uuid for uuid in map(self._inventory.uuid_of, order.gpus) if uuid]
            if order.attempt not in samples or len(granted) < len(order.gpus):
                continue
            # Adopted processes were not started with the task's variables, so they do not count.
            pids = {member.process.pid for member in samples[order.attempt].tree}
            for uuid, cause in limits.violations(gpus, granted, order.resources, pids):
                seen[order.attempt, uuid, cause.code] = cause
        return seen
