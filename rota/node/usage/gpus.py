"""Reads the load of a host's GPUs through NVML, and attributes it to tasks."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from rota.model.cluster.usage import GpuLoad
from rota.model.units import Bytes
from rota.node import processes


class Reading(NamedTuple):
    load: GpuLoad
    memory_by_pid: dict[int, Bytes]


class GpuUse(NamedTuple):
    busy: float  # in GPUs
    memory: Bytes


class Nvml:
    def __init__(self) -> None:
        self.problem: str | None = None
        self._library: Any = None

    def _start(self) -> None:
        try:
            import pynvml
        except ImportError:
            self.problem = "GPUs are not measured, since rota was installed without [gpu]"
            return
        try:
            pynvml.nvmlInit()
        except pynvml.NVMLError as error:
            self.problem = f"GPUs are not measured, since NVML does not start: {error}"
            return
        self._library = pynvml

    def read(self) -> list[Reading]:
        if self._library is None and self.problem is None:
            self._start()
        if self._library is None:
            return []
        nvml, readings = self._library, []
        for number in range(self._query(nvml.nvmlDeviceGetCount) or 0):
            if (device := self._query(nvml.nvmlDeviceGetHandleByIndex, number)) is None:
                continue
            rates = self._query(nvml.nvmlDeviceGetUtilizationRates, device)
            memory = self._query(nvml.nvmlDeviceGetMemoryInfo, device)
            load = GpuLoad(
                id=str(number),
                uuid=self._query(nvml.nvmlDeviceGetUUID, device) or "",
                type=self._query(nvml.nvmlDeviceGetName, device) or "",
                percent=None if rates is None else float(rates.gpu),
                memory_used=None if memory is None else memory.used,
                memory=None if memory is None else memory.total,
            )
            users = self._query(nvml.nvmlDeviceGetComputeRunningProcesses, device) or ()
            readings.append(Reading(load, {each.pid: each.usedGpuMemory or 0 for each in users}))
        return readings

    def _query(self, function: Callable[..., Any], *arguments: object) -> Any:
        """Returns None for a query that the device does not support."""
        try:
            return function(*arguments)
        except self._library.NVMLError:
            return None


def attribute_to_tasks(
    readings: list[Reading], held: Mapping[int, tuple[str, ...]], owners: Mapping[int, int]
) -> tuple[list[GpuLoad], dict[int, GpuUse]]:
    """Divides each device's use among the tasks on it, and lists the processes of no task.

    `held` has the devices of each attempt, and `owners` has the attempt of each pid. In a
    container, NVML gives pids of the host outside. Those are charged to the device's holders.
    """
    loads = []
    uses: dict[int, GpuUse] = {}
    for load, memory_by_pid in readings:
        holding = [key for key, devices in held.items() if any(map(load.is_device, devices))]
        memory: dict[int, Bytes] = {}
        outside = []
        for pid, size in memory_by_pid.items():
            if pid in owners:
                memory[owners[pid]] = memory.get(owners[pid], 0) + size
            elif holding and processes.find(pid) is None:
                memory |= {key: memory.get(key, 0) + size // len(holding) for key in holding}
            else:
                outside.append(pid)
        loads.append(replace(load, outside_pids=tuple(outside)))

        if load.percent is not None:
            users = list(memory) or ([] if outside else holding)
            for key in {*holding, *users}:
                busy = load.percent / 100 / (len(users) + bool(outside)) if key in users else 0.0
                before = uses.get(key, GpuUse(0.0, 0))
                uses[key] = GpuUse(before.busy + busy, before.memory + memory.get(key, 0))
    return loads, uses
