"""Samples running tasks for the keeper, enforces their limits, and reports the host's load."""

import asyncio
import os
import shutil
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from itertools import accumulate

import psutil
from msgspec import DecodeError, msgpack

from rota.model.cluster.usage import CurrentUsage, HostLoad, LiveUsage, Usage
from rota.model.jobs.limits import UNRESERVED_ALLOWANCE, memory_ceiling
from rota.model.messages.host_orders import ApplySettings, Start
from rota.model.messages.host_reports import Ended, Sampled
from rota.model.settings.site import ExecutionSettings
from rota.model.units import Bytes
from rota.node.atomic_write import write_atomically
from rota.node.confine import cpu_weights, unreserved_memory
from rota.node.confine.cgroups import Cgroup
from rota.node.confine.cpu_weights import CpuWeights, WeightedTask, WeightMethod
from rota.node.confine.limit_check_timing import LimitCheckTimer, needs_limit_checks
from rota.node.gpus.inventory import GpuInventory
from rota.node.gpus.monitor import GpuMonitor
from rota.node.keeper.child_processes import ChildProcesses
from rota.node.keeper.shepherd_pool import ShepherdPool
from rota.node.spool import Spool
from rota.node.tasks import limit_alarms
from rota.node.tasks.exit_reports import valid_utf8
from rota.node.usage import sampler
from rota.node.usage.guarded_call import GuardedCall
from rota.node.usage.load_sensors import LoadSensors
from rota.node.usage.sampler import Sample, SampleTarget
from rota.node.usage.task_meter import Meter

_UNRESERVED = 0  # The timer's key for all tasks that requested no memory. No attempt is number 0.
_CHECK_EVERY = 0.1
_REST_FACTOR = 20  # Resting 20 times as long as a check took uses at most 5% of a core.
_ONE_WAY = "rota may only raise nice values here, so a task never regains lost priority or CPU time"


class TaskMonitor:
    def __init__(self, spool: Spool, pool: ShepherdPool, children: ChildProcesses) -> None:
        self._spool = spool
        self._pool = pool
        self._settings = ExecutionSettings()
        self._timer = LimitCheckTimer()
        self._sensors = LoadSensors(children)
        self._weights = CpuWeights(cpu_weights.method_without_cgroups())
        self._memory: Bytes | None = None
        self.gpus = GpuInventory(
            spool.gpus, children, lambda: {key for order in pool.orders for key in order.gpus}
        )
        self._gpu_monitor = GpuMonitor(self.gpus, spool.host)
        self._scratch_call: GuardedCall[Bytes] = GuardedCall("the scratch folder")
        self._sampling = asyncio.Lock()
        self._reconfigured, self._has_limits = asyncio.Event(), asyncio.Event()
        self._has_set_weights = False
        self.spool_problem: str | None = None
        self.tickets: dict[int, float] = {}  # those that have changed since the start order
        self.samples: dict[int, Sample] = {}
        self.meters: dict[int, Meter] = {}
        with suppress(OSError, DecodeError, UnicodeDecodeError):
            self.meters = msgpack.decode(spool.meters.read_bytes(), type=dict[int, Meter])

    def configure(self, order: ApplySettings) -> None:
        self._settings, self._memory = order.settings, order.memory
        self._sensors.configure(order.settings.sensors)
        self._reconfigured.set()

    def started(self, order: Start) -> None:
        if needs_limit_checks(order):
            self._timer.schedule_task(order, None, time.monotonic())
        if order.resources.memory:  # This leaves less memory for the tasks that requested none.
            self._timer.schedule(_UNRESERVED, 0)
        elif _UNRESERVED not in self._timer:
            self._timer.schedule(_UNRESERVED, UNRESERVED_ALLOWANCE)
        self._has_limits.set()

    def ended(self, report: Ended) -> Ended:
        self._timer.forget(report.attempt)
        self.tickets.pop(report.attempt, None)
        self.samples.pop(report.attempt, None)
        meter = self.meters.pop(report.attempt, None)
        return report if meter is None else meter.complete(report)

    def save(self) -> None:
        with suppress(OSError):  # At worst, the next keeper reports lower peaks.
            write_atomically(self._spool.meters, [msgpack.encode(self.meters)])

    async def sample_forever(self, send: Callable[[Sampled], None]) -> None:
        while True:
            interval = self._settings.sample_interval
            if self._settings.reprioritize:
                interval = min(interval, cpu_weights.INTERVAL)
            with suppress(TimeoutError):
                async with asyncio.timeout(interval):
                    await self._reconfigured.wait()
            self._reconfigured.clear()
            send(await self._sample_all())

    async def _sample_all(self) -> Sampled:
        orders = {order.attempt: order for order in self._pool.orders}
        await self.gpus.refresh()
        scratch_free = await self._scratch_call.call(
            lambda: shutil.disk_usage(self._settings.scratch or self._spool.runtime).free
        )
        had_meters = bool(self.meters)
        await self.sample_tasks(list(self._pool.busy), one_pass=True)
        self._enforce_unreserved()
        orders |= {order.attempt: order for order in self._pool.orders}
        self._check_gpus(orders.values())
        self._set_cpu_weights()
        self.meters = {key: self.meters[key] for key in self._pool.busy if key in self.meters}
        if self.meters or had_meters:
            self.save()
        load = self._host_load(scratch_free)
        return Sampled(load, [meter.live for meter in self.meters.values()])

    def _host_load(self, scratch_free: Bytes | None) -> HostLoad:
        group, swap = self._pool.group, psutil.swap_memory()
        method = WeightMethod.CGROUP if group and group.cpu else self._weights.fallback
        call_problems = self.gpus.problem, self._scratch_call.problem
        problems = self._sensors.problems
        problems += map(valid_utf8, filter(None, [*call_problems, self.spool_problem]))
        if self._settings.reprioritize and method is WeightMethod.NICE_ONE_WAY:
            problems.append(_ONE_WAY)
        return HostLoad(
            at=time.time(),
            load_averages=os.getloadavg(),
            cpu_percent=psutil.cpu_percent(),
            memory_available=psutil.virtual_memory().available,
            swap_used=swap.used,
            swap=swap.total,
            scratch_free=scratch_free,
            memory_enforcement="sampling" if group is None else f"cgroup v{group.version}",
            cpu_steering=method,
            gpus=tuple(self._gpu_monitor.loads),
            sensors=self._sensors.values,
            problems=tuple(problems),
            enforcement=self._pool.cgroup.enforcement,
        )

    async def check_limits_forever(self) -> None:
        while True:
            await self._has_limits.wait()
            started = time.monotonic()
            if _UNRESERVED in (due := self._timer.due(started)):
                await self.sample_tasks({*due, *self._unreserved()})
                self._enforce_unreserved()
            else:
                await self.sample_tasks(due)
            duration = min(time.monotonic() - started, 0.1)
            await asyncio.sleep(max(_CHECK_EVERY, _REST_FACTOR * duration))
            if not self._timer:
                self._has_limits.clear()

    async def sample_tasks(self, attempts: Collection[int], *, one_pass: bool = False) -> None:
        """Samples some tasks, and acts on the limits that they have exceeded."""
        if not attempts:
            return  # Do not wait for the lock, or a hung sample would make the keeper seem dead.
        async with self._sampling:
            targets = {key: self._target(key) for key in attempts if key in self._pool.busy}
            if not targets:
                return
            take = sampler.take_samples
            samples = await asyncio.to_thread(take, self._spool, targets, one_pass=one_pass)

        for attempt, sample in samples.items():
            # The shepherd may not have started the task yet, or may have finished it.
            shepherd, status = self._pool.busy.get(attempt), sample.status
            is_running = status.get("attempt") == attempt and "result" not in status
            if not (shepherd and shepherd.order and is_running):
                continue
            if (meter := self.meters.get(attempt)) is None:
                live = LiveUsage(attempt, 0, Usage(), CurrentUsage())
                meter = self.meters[attempt] = Meter(status["started"], status["started"], live)
            meter.update(sample, targets[attempt].last)
            meter.live.warning = limit_alarms.latest_warning(shepherd.order, status["reaped"])
            self.samples[attempt] = sample
            self._enforce(shepherd.order, sample, shepherd.send)

    def _target(self, attempt: int) -> SampleTarget:
        shepherd = self._pool.busy[attempt]
        meter, last = self.meters.get(attempt), self.samples.get(attempt)
        adopted = [adoption.identity for adoption in meter.adoptions] if meter else []
        members = {each.process.identity: each for each in last.all_processes} if last else {}
        return SampleTarget(shepherd.name, shepherd.pid, adopted, members)

    def _enforce(self, order: Start, sample: Sample, send: Callable[[object], None]) -> None:
        if not needs_limit_checks(order):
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
                send(("alarm", alarm))
        is_far_past = memory and meter.live.current.memory > memory_ceiling(memory)
        if "memory_limit" in meter.crossed and is_far_past:
            send(("kill", _largest_processes(sample, leaving=memory)))
        self._timer.schedule_task(order, meter.live, sample.at)

    def _unreserved(self) -> list[int]:
        return [order.attempt for order in self._pool.orders if not order.resources.memory]

    def _enforce_unreserved(self) -> None:
        """Checks the tasks that requested no memory, which must just have been sampled."""
        if not (attempts := self._unreserved()):
            self._timer.forget(_UNRESERVED)
            return
        sampled = {key: self.meters[key] for key in attempts if key in self.samples}
        using = {key: sampled[key].live.current.rss if key in sampled else 0 for key in attempts}
        # A task that is already ending goes first, so that no other dies for its memory.
        ending = [key for key, meter in sampled.items() if "memory_limit" in meter.crossed]
        for key in ending:
            self._kill_largest(key)
            using[key] = 0
        headroom, victim, cause = unreserved_memory.review(self._memory, self._pool.orders, using)
        if victim is not None and cause is not None:
            self.meters[victim].crossed.add(cause.code)
            self._pool.busy[victim].send(("alarm", (0.0, None, cause.code, cause.message)))
            self._kill_largest(victim)
        self._timer.schedule(_UNRESERVED, 0 if ending else headroom)

    def _kill_largest(self, attempt: int) -> None:
        if pids := _largest_processes(self.samples[attempt], leaving=UNRESERVED_ALLOWANCE):
            self._pool.busy[attempt].send(("kill", pids))

    def _check_gpus(self, orders: Collection[Start]) -> None:
        interval = self._settings.sample_interval
        to_stop = self._gpu_monitor.update(orders, self.samples, self.meters, interval)
        for attempt, cause in to_stop.items():
            if attempt in self._pool.busy:
                self._pool.busy[attempt].send(("alarm", (0.0, None, cause.code, cause.message)))

    def _set_cpu_weights(self) -> None:
        if not self._settings.reprioritize and not self._has_set_weights:
            return
        tasks = {
            order.attempt: WeightedTask(
                self.tickets.get(order.attempt, order.tickets),
                order.resources.cpus,
                self.meters[order.attempt].live.usage.cpu_seconds,
                self.meters[order.attempt].started,
                sample.status.get("pid", 0),
                [member.process for member in sample.tree],
                _group_of(sample),
            )
            for order in self._pool.orders
            if (sample := self.samples.get(order.attempt))
        }
        self._has_set_weights = self._settings.reprioritize
        if self._has_set_weights:
            self._weights.update(tasks, time.monotonic())
        else:
            self._weights.reset(tasks)


def _largest_processes(sample: Sample, leaving: Bytes) -> list[int]:
    """Returns the fewest processes that must be killed for the rest to fit into `leaving`."""
    members = sorted(sample.tree, key=lambda member: member.rss + member.swap)
    totals = zip(members, accumulate(member.rss + member.swap for member in members), strict=True)
    return [member.process.pid for member, total in totals if total > leaving]


def _group_of(sample: Sample) -> Cgroup | None:
    fields = sample.status.get("cgroup")
    return Cgroup(*fields) if fields else None
