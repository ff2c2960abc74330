"""Divides the use of one GPU among the tasks on it, and the processes outside rota."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from rota.model.units import Bytes
from rota.node import processes
from rota.node.gpus.devices import Gpu

_MORE_THAN_DRAWING = 20.0  # percent; a desktop keeps its card less busy than this


class GpuUse(NamedTuple):
    busy: float  # in GPUs
    memory: Bytes


class Attribution(NamedTuple):
    by_attempt: dict[int, GpuUse]  # It is empty if the driver tells nothing of the GPU's use.
    outside: dict[int, GpuUse]  # by pid


def attribute(gpu: Gpu, holders: Mapping[int, float], owners: Mapping[int, int]) -> Attribution:
    """`holders` has each attempt's fraction of the GPU, and `owners` has the attempt of each pid.

    In a container, the driver gives pids of the host outside. Those are charged to the holders.
    """
    if gpu.percent is None and gpu.memory_by_pid is None:
        return Attribution({}, {})
    shares = _busy_shares(gpu, owners)
    busy, memory = dict.fromkeys(holders, 0.0), defaultdict[int, Bytes](int)
    outside = {}
    for pid, size in (gpu.memory_by_pid or {}).items():
        use = GpuUse((gpu.percent or 0.0) / 100 * shares.get(pid, 0.0), size)
        attempts: Collection[int] = holders if processes.find(pid) is None else ()
        if pid in owners:
            attempts = [owners[pid]]
        for key in attempts:
            busy[key] = busy.get(key, 0.0) + use.busy / len(attempts)
            memory[key] += size // len(attempts)
        if not attempts:
            outside[pid] = use

    if gpu.percent is None:  # As on a MIG instance. It counts as busy while a task is on it.
        busy |= {key: holders[key] for key in holders if key in memory}
    elif not shares:  # The driver names no process, as for one that only draws.
        busy = {key: gpu.percent / 100 / len(holders) for key in holders}
    return Attribution({key: GpuUse(busy[key], memory[key]) for key in busy}, outside)


def _busy_shares(gpu: Gpu, owners: Mapping[int, int]) -> dict[int, float]:
    """Returns each process's part of the GPU's busy time."""
    sizes = gpu.memory_by_pid or {}
    weights = {pid: gpu.percent_by_pid[pid] for pid in sizes.keys() & gpu.percent_by_pid.keys()}
    if not weights:  # The driver does not say who computes. A bare context outside rota comes last.
        likely = [pid for pid in sizes if pid in owners or sizes[pid] > gpu.context_allowance]
        is_computing = (gpu.percent or 0.0) >= _MORE_THAN_DRAWING
        weights = dict.fromkeys(likely or (sizes if is_computing else ()), 1.0)
    total = sum(weights.values())
    return {pid: weight / total for pid, weight in weights.items()}
