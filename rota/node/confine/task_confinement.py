"""Works out a task's cores, CPU weight and process limit, and the devices that it may not open."""

import os
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from rota.model.cluster.enforcement import Enforced
from rota.model.messages.host_orders import Start
from rota.model.settings.site import ExecutionSettings
from rota.node.confine import core_binding
from rota.node.confine.cpu_weights import weight_for_cpus
from rota.node.confine.host_cgroup import HostCgroup
from rota.node.gpus.inventory import GpuInventory
from rota.node.shepherd.message_types import CgroupLimits


class TaskConfinement:
    def __init__(self, host: HostCgroup, gpus: GpuInventory) -> None:
        self._host = host
        self._gpus = gpus
        self._numa_nodes = core_binding.read_numa_nodes()
        self.settings = ExecutionSettings()

    def cores(self, order: Start, taken: Iterable[int]) -> list[int]:
        count, ours = order.resources.slots, os.sched_getaffinity(0)
        near = self._gpus.numa_nodes(order.gpus)
        return core_binding.choose_cores(count, ours, Counter(taken), self._numa_nodes, near)

    def cgroup_limits(self, order: Start, cores: list[int]) -> CgroupLimits:
        enforced = self._host.enforcement.enforced
        denied = self._gpus.denied_device_files(order.gpus) if Enforced.GPUS in enforced else []
        cpus = order.resources.cpus
        processes = self.settings.processes_per_cpu * max(order.resources.slots, 1)
        return {
            # A task that is weighted by tickets must not starve before its first sample.
            "cpu_weight": 1.0 if self.settings.reprioritize else weight_for_cpus(cpus),
            "processes": min(processes, self._host.most_processes),
            "cores": cores if Enforced.CORES in enforced else [],
            "denied_devices": _device_numbers(denied),
        }


def _device_numbers(paths: Iterable[str]) -> list[tuple[int, int]]:
    numbers = []
    for path in paths:
        with suppress(FileNotFoundError):  # The GPU has gone.
            device = os.stat(path).st_rdev
            numbers.append((os.major(device), os.minor(device)))
    return numbers
