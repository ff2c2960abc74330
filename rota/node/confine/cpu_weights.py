"""Applies tasks' CPU weights through cgroups, autogroups or nice values, whichever the host has."""

import asyncio
import os
import resource
import time
from collections.abc import Mapping
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from rota.model.units import Cpus, Seconds
from rota.node import processes
from rota.node.confine import cgroups
from rota.node.confine.cgroups import Cgroup
from rota.node.processes import Process
from rota.policies.runtime.cpu_weights import WORST_NICE, TaskSample, WeightController, nice_for

INTERVAL: Seconds = 2.0
_AUTOGROUP_PAUSE: Seconds = 0.11  # The kernel allows ordinary users ten changes a second.
_CPUS_AT_GREATEST_WEIGHT = 1000


class WeightMethod(StrEnum):
    CGROUP = "cgroup"
    AUTOGROUP = "autogroup"
    NICE = "nice"
    NICE_ONE_WAY = "nice-one-way"


class WeightedTask(NamedTuple):
    tickets: float
    cpus: Cpus
    cpu_seconds: Seconds
    started: float
    leader: int
    tree: list[Process]
    group: Cgroup | None


def weight_for_cpus(cpus: Cpus) -> float:
    """Returns a cgroup's weight where tickets do not set it."""
    return min(max(cpus, 1) / _CPUS_AT_GREATEST_WEIGHT, 1.0)


def method_without_cgroups() -> WeightMethod:
    """Under autogroup each session is scheduled as one, and nice counts only within it."""
    has_autogroup = processes.read("/proc/sys/kernel/sched_autogroup_enabled").startswith(b"1")
    if has_autogroup and not cgroups.has_cpu_group():
        return WeightMethod.AUTOGROUP
    base_nice = os.getpriority(os.PRIO_PROCESS, 0)
    allowed = resource.getrlimit(resource.RLIMIT_NICE)[0]
    capabilities = processes.read("/proc/self/status").partition(b"CapEff:")[2].split()[0]
    has_sys_nice = int(capabilities, 16) >> 23 & 1
    can_lower = has_sys_nice or allowed == resource.RLIM_INFINITY or 20 - allowed <= base_nice
    return WeightMethod.NICE if can_lower else WeightMethod.NICE_ONE_WAY


class CpuWeights:
    def __init__(self, fallback: WeightMethod) -> None:
        self.fallback = fallback
        self._base_nice = os.getpriority(os.PRIO_PROCESS, 0)
        self._controller = WeightController()
        self._cpu_before: dict[int, Seconds] = {}
        self._updated_at = time.monotonic()
        self._nice_given: dict[int, int] = {}
        self._autogroups: dict[int, tuple[Process, int]] = {}  # pending writes, by session
        self._writer: asyncio.TimerHandle | None = None

    def update(self, tasks: Mapping[int, WeightedTask], now: float) -> None:
        for key, task in tasks.items():
            if task.started >= self._updated_at:
                self._cpu_before[key] = 0.0
        samples = {
            key: TaskSample(
                task.tickets,
                task.cpu_seconds - self._cpu_before.get(key, task.cpu_seconds),
                is_runnable=key in self._cpu_before and any(map(_busy_threads, task.tree)),
            )
            for key, task in tasks.items()
        }
        elapsed, self._updated_at = now - self._updated_at, now
        self._cpu_before = {key: task.cpu_seconds for key, task in tasks.items()}
        self._nice_given = {key: self._nice_given.get(key, self._base_nice) for key in tasks}
        if not tasks:
            return

        # A correction that could not be taken back would do more harm than good.
        all_in_cgroups = all(task.group and task.group.cpu for task in tasks.values())
        correct = all_in_cgroups or self.fallback is not WeightMethod.NICE_ONE_WAY
        weights = self._controller.weights(samples, elapsed, correct=correct)
        split = {key: weights[key] / self._competitor_count(task) for key, task in tasks.items()}
        heaviest = max(split.values())
        for key, task in tasks.items():
            self._apply(key, task, weights[key], nice_for(split[key] / heaviest))

    def reset(self, tasks: Mapping[int, WeightedTask]) -> None:
        """Undoes what tickets have changed, as far as this host can."""
        for key, task in tasks.items():
            self._apply(key, task, weight_for_cpus(task.cpus), 0)

    def _competitor_count(self, task: WeightedTask) -> int:
        """Nice weights each session or thread, so a task's weight is split among its busy ones."""
        if self.fallback is WeightMethod.AUTOGROUP:
            return len({each.session for each in task.tree if _busy_threads(each)}) or 1
        return sum(map(_busy_threads, task.tree)) or 1

    def _apply(self, key: int, task: WeightedTask, weight: float, nice: int) -> None:
        # A task whose command has a terminal is interactive, so only its background is slowed.
        leader = next((each for each in task.tree if each.pid == task.leader), None)
        is_interactive = leader is not None and leader.has_terminal
        if task.group is not None and task.group.cpu is not None:
            with suppress(OSError):
                task.group.set_weight(1.0 if is_interactive else weight)
        elif self.fallback is WeightMethod.AUTOGROUP:
            for process in task.tree:
                is_spared = is_interactive and process.session == task.leader
                self._set_autogroup(process, 0 if is_spared else nice)
        elif not is_interactive:
            self._renice(key, task.tree, nice)

        if is_interactive:
            foreground = [each for each in task.tree if each.is_foreground(task.leader)]
            self._renice(key, foreground, 0)
            self._renice(key, [each for each in task.tree if each not in foreground], nice)

    def _renice(self, key: int, tree: list[Process], nice: int) -> None:
        """Each thread has its own nice value. One above any that we set was chosen by the task."""
        wanted = min(self._base_nice + nice, WORST_NICE)
        given = self._nice_given.get(key, self._base_nice)
        self._nice_given[key] = max(wanted, given)
        for process in tree:
            for thread in processes.threads(process.pid) if process.is_still_there() else ():
                with suppress(ProcessLookupError, PermissionError):
                    present = os.getpriority(os.PRIO_PROCESS, thread)
                    if present < wanted or wanted < present <= given:
                        os.setpriority(os.PRIO_PROCESS, thread, wanted)

    def _set_autogroup(self, process: Process, nice: int) -> None:
        if processes.read(f"/proc/{process.pid}/autogroup").endswith(b" %d\n" % nice):
            self._autogroups.pop(process.session, None)
            return
        self._autogroups[process.session] = process, nice
        if self._writer is None:
            self._write_autogroups()

    def _write_autogroups(self) -> None:
        self._writer = None
        for session, (process, nice) in list(self._autogroups.items()):
            try:
                if process.is_still_there():
                    Path(f"/proc/{process.pid}/autogroup").write_text(str(nice))
            except BlockingIOError:
                loop = asyncio.get_running_loop()
                self._writer = loop.call_later(_AUTOGROUP_PAUSE, self._write_autogroups)
                return
            except OSError:
                pass  # The process has ended.
            del self._autogroups[session]


def _busy_threads(process: Process) -> int:
    if process.thread_count == 1:
        return int(process.state == b"R")
    pid = process.pid
    stats = (processes.read(f"/proc/{pid}/task/{each}/stat") for each in processes.threads(pid))
    return sum(stat.rpartition(b") ")[2].startswith(b"R") for stat in stats)
