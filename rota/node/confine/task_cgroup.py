"""Puts a shepherd's tasks into a cgroup, with their limits. There is a class for each version.

posix_spawn cannot name a cgroup, so a shepherd joins the group itself, and the task inherits it.
"""

from __future__ import annotations

import math
import os
import time

from rota.node.confine import cgroups, device_filter
from rota.node.confine.cgroups import Cgroup, entry, write

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rota.node.shepherd.message_types import CgroupLimits, Run

_STAY_FOR = 0.05
_FREEZE_TIMEOUT = 1.0  # A process that waits for a hung file system never freezes.


class TaskCgroup:
    """This base class stands for having no cgroup."""

    group: Cgroup | None = None
    oom_kills_before = 0
    leave_at = math.inf  # when the shepherd must call `leave`, by the monotonic clock

    def prepare(self, run: Run) -> None:
        """Is called once for each task. It cannot fail."""

    def enter(self) -> None:
        """Applies the task's limits, so that the next process that is spawned is under them."""

    def leave(self) -> None:
        """Takes the shepherd out of the group, where the version allows that."""

    def finish(self) -> None:
        """Makes the group ready for another task."""

    def freeze(self) -> set[int]:
        """Returns the pids of the processes that it has frozen."""
        return set()

    def thaw(self) -> None:
        """Lets frozen processes run again."""

    def kill(self) -> None:
        """Kills the whole group at once, so that no process can escape by forking."""

    @property
    def reached_memory_limit(self) -> bool:
        return False

    @property
    def reached_process_limit(self) -> bool:
        return False

    @property
    def was_killed_for_memory(self) -> bool:
        """Says whether the kernel has killed a process, even for a shortage outside the group."""
        return False


class TaskCgroupV1(TaskCgroup):
    """Handles only memory and the CPU weight. The shepherd stays in the group for all its tasks."""

    group: Cgroup

    def __init__(self, group: Cgroup) -> None:
        self.group = group
        self._ceiling = 0
        self._weight = 1.0
        group.create()
        for folder in group.folders:
            write(f"{folder}/tasks", 0)  # This moves our only thread, much faster than a process.
        write(f"{group.memory}/memory.swappiness", 0)  # A task at its limit must not swap instead.

    def prepare(self, run: Run) -> None:
        self._ceiling = run["memory_ceiling"]
        self._weight = run["cgroup_limits"]["cpu_weight"]
        self.oom_kills_before = self.group.oom_kills() if self._ceiling else 0

    def enter(self) -> None:
        self.group.set_weight(self._weight)
        if self._ceiling:
            limit = self._ceiling + _left_on_tmpfs(self.group)
            write(f"{self.group.memory}/memory.limit_in_bytes", limit)

    def finish(self) -> None:
        if self._ceiling:
            write(f"{self.group.memory}/memory.limit_in_bytes", -1)

    @property
    def reached_memory_limit(self) -> bool:
        return bool(self._ceiling) and self.group.oom_kills() > self.oom_kills_before


class TaskCgroupV2(TaskCgroup):
    """The shepherd must be outside the group before that is frozen or killed as a whole.

    Moving a process can take longer than a short task does. So the shepherd stays inside for a
    moment, and a short task that ends well leaves the group to the next one with the same limits.
    Any other task gets a new group.
    """

    group: Cgroup

    def __init__(self, group: Cgroup) -> None:
        self.group = group
        self._folder = group.memory
        self._outside = cgroups.own_folders()[""]
        self._is_inside = False
        self._wanted: tuple[int, CgroupLimits]  # the task's memory ceiling, and its other limits
        self._applied: tuple[int, CgroupLimits] | None = None  # None while there is no group
        self._is_first_step = True
        self._killed_in_earlier_steps = 0

    def prepare(self, run: Run) -> None:
        self._wanted = run["memory_ceiling"], run["cgroup_limits"]
        self._is_first_step = True

    def enter(self) -> None:
        ceiling, limits = self._wanted
        if self._applied != self._wanted:
            self._create(ceiling, limits)
        elif ceiling and self._is_first_step:
            self._write("memory.max", ceiling + _left_on_tmpfs(self.group))
        self._killed_in_earlier_steps = 0 if self._is_first_step else self._killed_for_memory
        self._is_first_step = False
        self.group.set_weight(limits["cpu_weight"])  # The keeper may have changed it.
        if not self._is_inside:
            self.thaw()  # The last step may have been killed while it was frozen.
            self._write("memory.oom.group", 0)
            self._write("cgroup.procs", 0)
            self._is_inside = True
        self.leave_at = time.monotonic() + _STAY_FOR

    def _create(self, ceiling: int, limits: CgroupLimits) -> None:
        self._remove()
        self.group.create()
        if ceiling:
            self._write("memory.max", ceiling)
            self._limit_swap(0)
        if limits["processes"]:
            self._write("pids.max", limits["processes"])
        if limits["cores"]:
            self._write("cpuset.cpus", ",".join(map(str, limits["cores"])))
        if limits["denied_devices"]:
            device_filter.deny(self._folder, limits["denied_devices"])
        self._applied = self._wanted

    def _limit_swap(self, limit: int | str) -> None:
        """The file is missing if the kernel does not account for swap."""
        if self._wanted[0] and os.path.exists(f"{self._folder}/memory.swap.max"):
            self._write("memory.swap.max", limit)

    def leave(self) -> None:
        self.leave_at = math.inf
        if not self._is_inside:
            return
        try:
            self._move_out()
            self._write("memory.oom.group", 1)
        except OSError:
            return  # The shepherd then makes do with signals.
        if self._killed_for_memory > self._killed_in_earlier_steps:
            self.group.kill()  # While we were inside, the kernel killed just one process.

    def _move_out(self) -> None:
        write(f"{self._outside}/cgroup.procs", 0)
        self._is_inside = False

    def finish(self) -> None:
        self.leave_at = math.inf
        if not self._is_inside or self.was_killed_for_memory or self.reached_process_limit:
            self._remove()

    def _remove(self) -> None:
        self._applied = None
        if self._is_inside:
            self._move_out()
        self.group.remove()
        if os.path.exists(self._folder):
            raise OSError(0, "it still has processes")

    def freeze(self) -> set[int]:
        self.leave()
        if self._is_inside:
            return set()
        try:
            self._write("cgroup.freeze", 1)
            self._limit_swap("max")  # A suspended task should give way to the one that runs.
        except OSError:
            return set()  # Linux before 5.2 has no freezer in version 2.
        deadline, events = time.monotonic() + _FREEZE_TIMEOUT, f"{self._folder}/cgroup.events"
        while not entry(events, b"frozen") and time.monotonic() < deadline:
            time.sleep(0.002)
        return self.group.pids()

    def thaw(self) -> None:
        try:
            self._write("cgroup.freeze", 0)
            self._limit_swap(0)
        except OSError:
            pass  # It cannot have been frozen either.

    def kill(self) -> None:
        self.leave()
        if not self._is_inside:
            self.group.kill()

    @property
    def reached_memory_limit(self) -> bool:
        return bool(self._wanted[0] and self.group.oom_kills())

    @property
    def reached_process_limit(self) -> bool:
        return bool(entry(f"{self._folder}/pids.events", b"max"))

    @property
    def was_killed_for_memory(self) -> bool:
        return bool(self._killed_for_memory)

    @property
    def _killed_for_memory(self) -> int:
        return entry(f"{self._folder}/memory.events", b"oom_kill")

    def _write(self, name: str, value: object) -> None:
        write(f"{self._folder}/{name}", value)


def _left_on_tmpfs(group: Cgroup) -> int:
    """Files that earlier tasks left in /dev/shm are still charged to the group."""
    return entry(f"{group.memory}/memory.stat", b"shmem")
