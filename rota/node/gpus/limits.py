"""Finds the tasks that use a GPU that they were not granted, or more than their fraction of one.

Stopping a task destroys its work, so this acts only on what is certain and has lasted.
"""

import os
from collections.abc import Collection, Iterator, Mapping

from rota.model.jobs.job import Cause
from rota.model.jobs.request import Resources
from rota.model.units import Seconds, format_size
from rota.node import processes
from rota.node.gpus.devices import Gpu

GRACE: Seconds = 10.0  # A program may look at every GPU as it starts, or take memory for a moment.
_FIRST_PID_NAMESPACE = "pid:[4026531836]"  # The kernel gives it this fixed number.

Violation = tuple[int, str, str]  # an attempt, a GPU's UUID, and the code of the cause


def violations(
    gpus: list[Gpu], granted: Collection[str], held: Resources, pids: Collection[int]
) -> Iterator[tuple[str, Cause]]:
    """Yields what one task does wrong now, and on which GPU. `granted` has UUIDs."""
    fraction = held.gpus
    option = "--gpu-memory" if held.gpu_memory else "--gpus"
    asked = format_size(held.gpu_memory) if held.gpu_memory else f"{fraction:g}"
    for gpu in gpus:
        sizes = gpu.memory_by_pid or {}
        own = [pid for pid in sizes if pid in pids and _is_same_process(pid, gpu)]
        used = sum(sizes[pid] for pid in own)
        if own and gpu.uuid not in granted:
            yield gpu.uuid, _not_granted(gpu, own[0], has_gpus=bool(granted))
        elif fraction < 1 and gpu.memory and used > fraction * gpu.memory + gpu.context_allowance:
            limit = f"{format_size(fraction * gpu.memory)} ({option} {asked})"
            message = f"it used {format_size(used)} of GPU memory, over its limit of {limit}"
            yield gpu.uuid, Cause("gpu_memory_limit", f"{message}; ask for more with {option}")


def _not_granted(gpu: Gpu, pid: int, *, has_gpus: bool) -> Cause:
    variable = "ROCR_VISIBLE_DEVICES" if gpu.vendor == "amd" else "CUDA_VISIBLE_DEVICES"
    advice = f"leave {variable} as rota sets it" if has_gpus else "ask for a GPU with --gpus"
    what = f"its process {pid} used GPU {gpu.number} ({gpu.uuid})"
    return Cause("gpu_not_granted", f"{what}, which it was not granted; {advice}")


def _is_same_process(pid: int, gpu: Gpu) -> bool:
    """In a container, the driver's pid may be that of a stranger on the host outside."""
    if os.readlink("/proc/self/ns/pid") == _FIRST_PID_NAMESPACE:
        return True
    names = set(map(os.path.basename, gpu.device_files))
    return not names.isdisjoint(map(os.path.basename, processes.open_files(pid)))


class GracePeriods:
    """Lets a violation through once every reading for GRACE seconds has shown it."""

    def __init__(self) -> None:
        self._since: dict[Violation, float] = {}

    def expired(self, seen: Mapping[Violation, Cause], now: float) -> dict[int, Cause]:
        self._since = {key: self._since.get(key, now) for key in seen}
        return {key[0]: seen[key] for key, since in self._since.items() if now - since >= GRACE}
