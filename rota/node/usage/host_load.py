"""A host's report on itself."""

import asyncio
import os
import time
from collections.abc import Callable
from typing import Generic, TypeVar

import psutil

from rota.model.cluster.usage import GpuLoad, Load
from rota.model.units import Bytes
from rota.node.confine.cgroups import Group
from rota.node.usage.load_sensors import Values

_PROBE_TIMEOUT = 3.0

Result = TypeVar("Result")


class Probe(Generic[Result]):
    """A question to a driver or a file system that may hang. It is never asked twice at once."""

    def __init__(self, subject: str) -> None:
        self._subject = subject
        self._asking: asyncio.Future[Result] | None = None
        self.problem: str | None = None

    async def ask(self, question: Callable[[], Result]) -> Result | None:
        if self._asking is None:
            self._asking = asyncio.get_running_loop().run_in_executor(None, question)
            await asyncio.wait([self._asking], timeout=_PROBE_TIMEOUT)
        if not self._asking.done():
            self.problem = f"{self._subject} does not answer"
            return None

        answered, self._asking, self.problem = self._asking, None, None
        try:
            return answered.result()
        except OSError as error:
            self.problem = f"{self._subject} {error.filename} cannot be used: {error.strerror}"
            return None


def read_load(
    scratch_free: Bytes | None,
    group: Group | None,
    steering: str,
    gpus: list[GpuLoad],
    sensors: Values,
    problems: list[str],
) -> Load:
    swap = psutil.swap_memory()
    return Load(
        at=time.time(),
        load_averages=os.getloadavg(),
        cpu_percent=psutil.cpu_percent(),
        memory_available=psutil.virtual_memory().available,
        swap_used=swap.used,
        swap=swap.total,
        scratch_free=scratch_free,
        memory_enforcement="sampling" if group is None else f"cgroup v{group.version}",
        cpu_steering=steering,
        gpus=tuple(gpus),
        sensors=sensors,
        problems=tuple(problems),
    )
