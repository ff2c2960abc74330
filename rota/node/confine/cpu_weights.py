"""Making the kernel follow the tasks' weights, by the best means that this host has."""

import asyncio
import os
import resource
import time
from collections.abc import Mapping
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from rota.model.units import Seconds
from rota.node import processes
from rota.node.confine import cgroups
from rota.node.confine.cgroups import Group
from rota.node.processes import Process
from rota.policies.runtime.cpu_weights import WORST_NICE, Balance, Claim, nice_for

INTERVAL: Seconds = 2.0
_AUTOGROUP_PAUSE: Seconds = 0.11  # the kernel takes ten changes a second from ordinary users


class Means(StrEnum):
    CGROUP = "cgroup"
    AUTOGROUP = "autogroup"
    NICE = "nice"
    NICE_ONE_WAY = "nice-one-way"


class Steered(NamedTuple):
    tickets: float
    cpu_seconds: Seconds
    started: float
    leader: int
    family: list[Process]
    group: Group | None


def means_without_cgroups() -> Means:
    """Under autogroup each session is scheduled as one, and nice counts only within it."""
    has_autogroup = processes.read("/proc/sys/kernel/sched_autogroup_enabled").startswith(b"1")
    if has_autogroup and not cgroups.has_cpu_group():
        return Means.AUTOGROUP
    best = os.getpriority(os.PRIO_PROCESS, 0)
    allowed = resource.getrlimit(resource.RLIMIT_NICE)[0]
    capabilities = processes.read("/proc/self/status").partition(b"CapEff:")[2].split()[0]
    has_sys_nice = int(capabilities, 16) >> 23 & 1
    can_lower = has_sys_nice or allowed == resource.RLIM_INFINITY or 20 - allowed <= best
    return Means.NICE if can_lower else Means.NICE_ONE_WAY


class Steering:
    def __init__(self, fallback: Means) -> None:
        self.fallback = fallback
        self._best = os.getpriority(os.PRIO_PROCESS, 0)
        self._balance = Balance()
        self._cpu_before: dict[int, Seconds] = {}
        self._steered_at = time.monotonic()
        self._nice_given: dict[int, int] = {}
        self._autogroups: dict[int, tuple[Process, int]] = {}  # to be written, by session
        self._writer: asyncio.TimerHandle | None = None

    def steer(self, tasks: Mapping[int, Steered], now: float) -> None:
        for key, task in tasks.items():
            if task.started >= self._steered_at:
                self._cpu_before[key] = 0.0
        claims = {
            key: Claim(
                task.tickets,
                task.cpu_seconds - self._cpu_before.get(key, task.cpu_seconds),
                hungry=key in self._cpu_before and any(map(_busy_threads, task.family)),
            )
            for key, task in tasks.items()
        }
        elapsed, self._steered_at = now - self._steered_at, now
        self._cpu_before = {key: task.cpu_seconds for key, task in tasks.items()}
        self._nice_given = {key: self._nice_given.get(key, self._best) for key in tasks}
        if not tasks:
            return

        # A correction that could not be taken back would do more harm than good.
        weighed = all(task.group and task.group.cpu for task in tasks.values())
        correct = weighed or self.fallback is not Means.NICE_ONE_WAY
        weights = self._balance.weights(claims, elapsed, correct=correct)
        each = {key: weights[key] / self._rivals_within(task) for key, task in tasks.items()}
        heaviest = max(each.values())
        for key, task in tasks.items():
            self._apply(key, task, weights[key], nice_for(each[key] / heaviest))

    def relax(self, tasks: Mapping[int, Steered]) -> None:
        """Undo the steering, as far as this host can."""
        for key, task in tasks.items():
            self._apply(key, task, 1.0, 0)

    def _rivals_within(self, task: Steered) -> int:
        """Nice gives its weight to each session or thread, so a task's is divided among them."""
        if self.fallback is Means.AUTOGROUP:
            return len({each.session for each in task.family if _busy_threads(each)}) or 1
        return sum(map(_busy_threads, task.family)) or 1

    def _apply(self, key: int, task: Steered, weight: float, nice: int) -> None:
        # A task whose command has a terminal is interactive: only its background is held back.
        leader = next((each for each in task.family if each.pid == task.leader), None)
        is_interactive = leader is not None and leader.has_terminal
        if task.group is not None and task.group.cpu is not None:
            with suppress(OSError):
                task.group.set_weight(1.0 if is_interactive else weight)
        elif self.fallback is Means.AUTOGROUP:
            for process in task.family:
                is_spared = is_interactive and process.session == task.leader
                self._set_autogroup(process, 0 if is_spared else nice)
        elif not is_interactive:
            self._renice(key, task.family, nice)

        if is_interactive:
            foreground = [each for each in task.family if each.is_foreground(task.leader)]
            self._renice(key, foreground, 0)
            self._renice(key, [each for each in task.family if each not in foreground], nice)

    def _renice(self, key: int, family: list[Process], nice: int) -> None:
        """Nice belongs to each thread. One that is nicer than we ever made it chose to be."""
        wanted, given = min(self._best + nice, WORST_NICE), self._nice_given.get(key, self._best)
        self._nice_given[key] = max(wanted, given)
        for process in family:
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
                pass  # it has ended
            del self._autogroups[session]


def _busy_threads(process: Process) -> int:
    if process.thread_count == 1:
        return int(process.state == b"R")
    stats = (
        processes.read(f"/proc/{process.pid}/task/{each}/stat")
        for each in processes.threads(process.pid)
    )
    return sum(stat.rpartition(b") ")[2].startswith(b"R") for stat in stats)
