"""The keeper's watch over running tasks: samples, limits, steering and reports."""

import asyncio
import shutil
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from itertools import accumulate

from msgspec import DecodeError, msgpack

from rota.model.cluster.usage import Current, GpuLoad, Live, Usage
from rota.model.jobs.limits import UNRESERVED_ALLOWANCE, memory_ceiling
from rota.model.messages.host_orders import Arrange, Start
from rota.model.messages.host_reports import Ended, Sampled
from rota.model.settings.site import ExecutionSettings
from rota.model.units import Bytes
from rota.node.confine import cpu_weights, unreserved_memory
from rota.node.confine.cgroups import Group
from rota.node.confine.cpu_weights import Means, Steered, Steering
from rota.node.confine.limit_checks import Guard, needs_guard
from rota.node.keeper.child_processes import Children
from rota.node.keeper.shepherd_pool import Flock
from rota.node.processes import ProcessIdentity
from rota.node.spool import Spool
from rota.node.tasks import limit_alarms
from rota.node.tasks.exit_reports import legible
from rota.node.usage import gpus, sampler
from rota.node.usage.host_load import Probe, read_load
from rota.node.usage.load_sensors import Sensors
from rota.node.usage.sampler import Sample, Subject
from rota.node.usage.task_meter import Meter

_UNRESERVED = 0  # for the guard, all the tasks that asked for no memory; no attempt has this number
_GUARD_EVERY = 0.1
_GUARD_REST = 20  # times as long as its last look took, so that it uses at most 5% of a core
_ONE_WAY = (
    "nice can only be raised here, so a task never regains priority and past use is not made up for"
)


class Watch:
    def __init__(self, spool: Spool, flock: Flock, children: Children) -> None:
        self._spool = spool
        self._flock = flock
        self._settings = ExecutionSettings()
        self._guard = Guard()
        self._sensors = Sensors(children)
        self._steering = Steering(cpu_weights.means_without_cgroups())
        self._has_gpus = False
        self._memory: Bytes | None = None
        self._nvml = gpus.Nvml()
        self._gpu_probe: Probe[list[gpus.Reading]] = Probe("NVML")
        self._scratch_probe: Probe[Bytes] = Probe("the scratch folder")
        self._looking = asyncio.Lock()
        self._reconfigured, self._has_limits = asyncio.Event(), asyncio.Event()
        self._is_steering = False
        self.spool_problem: str | None = None
        self.tickets: dict[int, float] = {}  # those that have changed since the start order
        self.samples: dict[int, Sample] = {}
        self.meters: dict[int, Meter] = {}
        with suppress(OSError, DecodeError, UnicodeDecodeError):
            self.meters = msgpack.decode(spool.meters.read_bytes(), type=dict[int, Meter])

    def configure(self, order: Arrange) -> None:
        self._settings, self._has_gpus, self._memory = order.settings, order.has_gpus, order.memory
        self._sensors.configure(order.settings.sensors)
        self._reconfigured.set()

    def started(self, order: Start) -> None:
        if needs_guard(order):
            self._guard.watch(order, None, time.monotonic())
        if order.resources.memory:  # which leaves less for the tasks that asked for none
            self._guard.expect(_UNRESERVED, 0)
        elif _UNRESERVED not in self._guard:
            self._guard.expect(_UNRESERVED, UNRESERVED_ALLOWANCE)
        self._has_limits.set()

    def ended(self, report: Ended) -> Ended:
        self._guard.forget(report.attempt)
        self.tickets.pop(report.attempt, None)
        self.samples.pop(report.attempt, None)
        meter = self.meters.pop(report.attempt, None)
        return report if meter is None else meter.complete(report)

    def last_seen(self, attempt: int) -> set[ProcessIdentity]:
        return self.meters[attempt].family if attempt in self.meters else set()

    def save(self) -> None:
        draft = self._spool.meters.with_suffix(".new")
        try:
            draft.write_bytes(msgpack.encode(self.meters))
            draft.replace(self._spool.meters)
        except OSError:  # only a successor's peaks would be lower
            with suppress(OSError):
                draft.unlink()

    async def make_passes(self, send: Callable[[Sampled], None]) -> None:
        while True:
            interval = self._settings.sample_interval
            if self._settings.reprioritize:
                interval = min(interval, cpu_weights.INTERVAL)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._reconfigured.wait(), interval)
            self._reconfigured.clear()
            send(await self.make_pass())

    async def make_pass(self) -> Sampled:
        holders = {order.attempt: order.gpus for order in self._flock.orders}
        readings = (await self._gpu_probe.ask(self._nvml.read) or []) if self._has_gpus else []
        scratch_free = await self._scratch_probe.ask(
            lambda: shutil.disk_usage(self._settings.scratch or self._spool.runtime).free
        )
        had_meters = bool(self.meters)
        await self.look(list(self._flock.busy), one_pass=True)
        self._enforce_unreserved()
        holders |= {order.attempt: order.gpus for order in self._flock.orders}
        gpu_loads = self._charge_gpus(readings, holders)
        self._steer()
        self.meters = {key: self.meters[key] for key in self._flock.busy if key in self.meters}
        if self.meters or had_meters:
            self.save()

        group = self._flock.group
        means = Means.CGROUP if group and group.cpu else self._steering.fallback
        probed = self._nvml.problem, self._gpu_probe.problem, self._scratch_probe.problem
        problems = self._sensors.problems
        problems += map(legible, filter(None, [*probed, self.spool_problem]))
        if self._settings.reprioritize and means is Means.NICE_ONE_WAY:
            problems.append(_ONE_WAY)
        load = read_load(scratch_free, group, means, gpu_loads, self._sensors.values, problems)
        return Sampled(load, [meter.live for meter in self.meters.values()])

    async def guard_limits(self) -> None:
        while True:
            await self._has_limits.wait()
            started = time.monotonic()
            if _UNRESERVED in (due := self._guard.due(started)):
                await self.look({*due, *self._unreserved()})
                self._enforce_unreserved()
            else:
                await self.look(due)
            await asyncio.sleep(
                max(_GUARD_EVERY, _GUARD_REST * min(time.monotonic() - started, 0.1))
            )
            if not self._guard:
                self._has_limits.clear()

    async def look(self, attempts: Collection[int], *, one_pass: bool = False) -> None:
        """Sample some tasks, and act on the limits that they are past."""
        if not attempts:
            return  # so that a sample which hangs does not make the keeper seem dead
        async with self._looking:
            subjects = {key: self._subject(key) for key in attempts if key in self._flock.busy}
            if not subjects:
                return
            take = sampler.take_samples
            samples = await asyncio.to_thread(take, self._spool, subjects, one_pass=one_pass)

        for attempt, sample in samples.items():
            # Its shepherd may not have begun it yet, or have gone on to another meanwhile.
            shepherd = self._flock.busy.get(attempt)
            if shepherd and shepherd.order and sample.status.get("attempt") == attempt:
                if "result" in sample.status:
                    continue
                if attempt not in self.meters:
                    started = sample.status["started"]
                    self.meters[attempt] = Meter(
                        started, started, Live(attempt, 0, Usage(), Current())
                    )
                self.meters[attempt].update(sample, subjects[attempt].last)
                self.meters[attempt].live.warning = limit_alarms.warning(
                    shepherd.order, sample.status["reaped"]
                )
                self.samples[attempt] = sample
                self._enforce(shepherd.order, sample, shepherd.send)

    def _subject(self, attempt: int) -> Subject:
        shepherd = self._flock.busy[attempt]
        meter, last = self.meters.get(attempt), self.samples.get(attempt)
        adopted = [adoption.identity for adoption in meter.adoptions] if meter else []
        return Subject(
            shepherd.name,
            shepherd.pid,
            adopted,
            sampler.by_identity(last.everyone if last else ()),
        )

    def _enforce(self, order: Start, sample: Sample, tell: Callable[[object], None]) -> None:
        if not needs_guard(order):
            return
        meter, memory = self.meters[order.attempt], order.resources.memory
        is_suspended = sample.status["reaped"]["suspended_since"] is not None
        alarms = [] if is_suspended else list(limit_alarms.crossed(order, meter.live))
        group = _group_of(sample)
        if memory and group and group.oom_kills() > sample.status["oom_kills_before"]:
            cause = limit_alarms.out_of_memory(order)
            alarms.append((0.0, None, cause.code, cause.message))
        for alarm in alarms:
            if alarm[2] not in meter.crossed:
                meter.crossed.add(alarm[2])
                tell(("alarm", alarm))
        is_far_past = memory and meter.live.current.rss > memory_ceiling(memory)
        if "memory_limit" in meter.crossed and is_far_past:
            tell(("kill", _largest_processes(sample, leaving=memory)))
        self._guard.watch(order, meter.live, sample.at)

    def _unreserved(self) -> list[int]:
        return [order.attempt for order in self._flock.orders if not order.resources.memory]

    def _enforce_unreserved(self) -> None:
        """Call this when they have just been sampled."""
        if not (attempts := self._unreserved()):
            self._guard.forget(_UNRESERVED)
            return
        using = {
            key: self.meters[key].live.current.rss if key in self.samples else 0 for key in attempts
        }
        # One that is being ended goes first, so that no other is ended for what it still holds.
        ending = [
            key
            for key in attempts
            if key in self.samples and "memory_limit" in self.meters[key].crossed
        ]
        for key in ending:
            self._kill_largest(key)
            using[key] = 0
        headroom, victim, cause = unreserved_memory.review(self._memory, self._flock.orders, using)
        if victim is not None and cause is not None:
            self.meters[victim].crossed.add(cause.code)
            self._flock.busy[victim].send(("alarm", (0.0, None, cause.code, cause.message)))
            self._kill_largest(victim)
        self._guard.expect(_UNRESERVED, 0 if ending else headroom)

    def _kill_largest(self, attempt: int) -> None:
        if pids := _largest_processes(self.samples[attempt], leaving=UNRESERVED_ALLOWANCE):
            self._flock.busy[attempt].send(("kill", pids))

    def _charge_gpus(
        self, readings: list[gpus.Reading], held: dict[int, tuple[str, ...]]
    ) -> list[GpuLoad]:
        if not readings:
            return []
        pids = {key: {m.process.pid for m in each.everyone} for key, each in self.samples.items()}
        holders = {key: gpus.Holder(devices, pids.get(key, ())) for key, devices in held.items()}
        loads, uses = gpus.attribute(readings, holders)
        for order in self._flock.orders:
            if order.attempt in uses and order.attempt in self.meters:
                self.meters[order.attempt].charge_gpus(*uses[order.attempt], order.resources.gpus)
        return loads

    def _steer(self) -> None:
        if not self._settings.reprioritize and not self._is_steering:
            return
        tasks = {
            order.attempt: Steered(
                self.tickets.get(order.attempt, order.tickets),
                self.meters[order.attempt].live.usage.cpu_seconds,
                self.meters[order.attempt].started,
                sample.status.get("pid", 0),
                [member.process for member in sample.family],
                _group_of(sample),
            )
            for order in self._flock.orders
            if (sample := self.samples.get(order.attempt))
        }
        self._is_steering = self._settings.reprioritize
        if self._is_steering:
            for attempt in tasks:
                self._flock.busy[attempt].was_steered = True
            self._steering.steer(tasks, time.monotonic())
        else:
            self._steering.relax(tasks)


def _largest_processes(sample: Sample, leaving: Bytes) -> list[int]:
    """The fewest processes of a task that must go for the rest to use no more than `leaving`."""
    members = sorted(sample.family, key=lambda member: member.rss)
    totals = accumulate(member.rss for member in members)
    return [
        each.process.pid for each, total in zip(members, totals, strict=True) if total > leaving
    ]


def _group_of(sample: Sample) -> Group | None:
    fields = sample.status.get("cgroup")
    return Group(*fields) if fields else None
