"""Turns each reading of the GPUs into their loads, the tasks' usage, and the tasks to stop."""

import time
from collections import defaultdict
from collections.abc import Collection, Mapping

from rota.model.cluster.usage import GpuLoad, IdleGpu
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


class GpuMonitor:
    def __init__(self, inventory: GpuInventory, host: str) -> None:
        self._inventory, self._host = inventory, host
        self._reading: Reading | None = None
        self._grace = limits.GracePeriods()
        self._computed_at: dict[tuple[str, int], float] = {}  # by UUID and outside pid
        self.loads: list[GpuLoad] = []

    def update(
        self, orders: Collection[Start], samples: Mapping[int, Sample], meters: Mapping[int, Meter]
    ) -> dict[int, Cause]:
        """Charges the tasks, and returns those to stop. `orders` include any that just ended."""
        if self._inventory.reading is self._reading:
            return {}
        self._reading, now = self._inventory.reading, time.monotonic()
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
                self._charge(order, meters[order.attempt], uses)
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

    def _charge(self, order: Start, meter: Meter, uses: dict[str, Attribution]) -> None:
        by_uuid: dict[str | None, GpuUse] = {
            uuid: each.by_attempt[order.attempt]
            for uuid, each in uses.items()
            if order.attempt in each.by_attempt
        }
        by_id = {key: by_uuid.get(self._inventory.uuid_of(key)) for key in order.gpus}
        measured = {key: use for key, use in by_id.items() if use is not None}

        live = meter.live
        since = {each.id: each.since for each in live.idle_gpus}
        live.idle_gpus = tuple(
            IdleGpu(self._host, key, since.get(key, live.run_seconds), use.memory)
            for key, use in measured.items()
            if not use.busy
        )
        if by_uuid:
            busy = sum(use.busy for use in by_uuid.values())
            memory = sum(use.memory for use in by_uuid.values())
            meter.charge_gpus(busy, memory, min(order.resources.gpus, len(measured)))
        else:
            meter.skip_gpus()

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
