"""Measures the CPU time, memory and open files of a cluster's processes, by kind of process."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

import psutil

from tests.support.machines import Machine

MB = 1 << 20
TASKS = "shepherds and tasks"

_Costs = Counter[str]


class ProcessCosts:
    """Measures from its creation on. A process that ends before it is read is left out."""

    def __init__(self, machines: Iterable[Machine], roles: Mapping[int, str]) -> None:
        """`roles` has the role that `rota status` gives for each process id."""
        self._machines, self._roles = list(machines), dict(roles)
        self._before = self._cpu_so_far()

    def add_roles(self, roles: Mapping[int, str]) -> None:
        """Names the processes that have started since, such as a restarted actor."""
        self._roles |= roles

    def cpu_seconds(self) -> _Costs:
        costs = _Costs()
        for (pid, kind), seconds in self._cpu_so_far().items():
            costs[kind] += seconds - self._before.get((pid, kind), 0)
        return costs

    def megabytes(self) -> _Costs:
        """Pages that several processes share are divided among them (PSS)."""
        return self._sum_by_kind(lambda process: process.memory_full_info().pss / MB)

    def open_files(self) -> _Costs:
        return self._sum_by_kind(psutil.Process.num_fds)

    def _sum_by_kind(self, read: Callable[[psutil.Process], Any]) -> _Costs:
        costs = _Costs()
        for process in self._processes():
            with suppress(psutil.Error):
                costs[self._kind(process)] += read(process)
        return costs

    def _cpu_so_far(self) -> Counter[tuple[int, str]]:
        found = Counter[tuple[int, str]]()
        for process in self._processes():
            with suppress(psutil.Error):
                kind, times = self._kind(process), process.cpu_times()
                found[process.pid, kind] += times.user + times.system
                if kind in ("keeper", TASKS):  # The kernel adds an ended child to its parent.
                    found[process.pid, TASKS] += times.children_user + times.children_system
        return found

    def _processes(self) -> list[psutil.Process]:
        return [process for machine in self._machines for process in machine.processes()]

    def _kind(self, process: psutil.Process) -> str:
        if (role := self._roles.get(process.pid, "ray")) != "ray":
            return role
        if process.name() in ("gcs_server", "raylet"):
            return process.name()
        if any(self._roles.get(parent.pid) == "keeper" for parent in process.parents()):
            return TASKS
        return "rest of Ray"
