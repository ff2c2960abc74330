"""Measures a host's load for its report to the scheduler."""

import asyncio
import os
import time
from collections.abc import Callable
from typing import Generic, TypeVar

import psutil

from rota.model.cluster.usage import GpuLoad, HostLoad
from rota.model.units import Bytes
from rota.node.confine.cgroups import Cgroup
from rota.node.usage.load_sensors import Values

_CALL_TIMEOUT = 3.0

Result = TypeVar("Result")


class GuardedCall(Generic[Result]):
    """Calls a driver or file system that may hang, in a thread, and never twice at once."""

    def __init__(self, subject: str) -> None:
        self._subject = subject
        self._pending: asyncio.Future[Result] | None = None
        self.problem: str | None = None

    async def call(self, function: Callable[[], Result]) -> Result | None:
        if self._pending is None:
            self._pending = asyncio.get_running_loop().run_in_executor(None, function)
            await asyncio.wait([self._pending], timeout=_CALL_TIMEOUT)
        if not self._pending.done():
            self.problem = f"{self._subject} does not answer"
            return None

        finished, self._pending, self.problem = self._pending, None, None
        try:
            return finished.result()
        except OSError as error:
            self.problem = f"{self._subject} {error.filename} cannot be used: {error.strerror}"
            return None


def read_load(
    scratch_free: Bytes | None,
    group: Cgroup | None,
    weight_method: str,
    gpus: list[GpuLoad],
    sensors: Values,
    problems: list[str],
) -> HostLoad:
    swap = psutil.swap_memory()
    return HostLoad(
        at=time.time(),
        load_averages=os.getloadavg(),
        cpu_percent=psutil.cpu_percent(),
        memory_available=psutil.virtual_memory().available,
        swap_used=swap.used,
        swap=swap.total,
        scratch_free=scratch_free,
        memory_enforcement="sampling" if group is None else f"cgroup v{group.version}",
        cpu_steering=weight_method,
        gpus=tuple(gpus),
        sensors=sensors,
        problems=tuple(problems),
    )
