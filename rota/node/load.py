"""A host's report on itself."""

import os
import time

import psutil

from rota.model.usage import GpuLoad, Load
from rota.node.cgroups import Group
from rota.node.sensors import Values


def read_load(
    scratch: str,
    group: Group | None,
    steering: str,
    gpus: list[GpuLoad],
    sensors: Values,
    problems: list[str],
) -> Load:
    scratch_free = None
    try:
        scratch_free = psutil.disk_usage(scratch).free
    except OSError as error:
        problems = [*problems, f"the scratch folder {scratch} cannot be used: {error.strerror}"]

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
