"""Finds the most that a job's queues and hosts allow, so that no advice goes beyond it."""

import math
from collections.abc import Iterable

from rota.model.cluster.hosts import HostInfo
from rota.model.jobs.request import ResourceRequest, Resources
from rota.policies.placement.gpu_selection import is_type
from rota.policies.placement.host_classes import HostClasses
from rota.policies.runtime.request_advice import LargestRequest


def largest_request(
    classes: HostClasses, hosts: list[HostInfo], request: ResourceRequest
) -> LargestRequest:
    """If no known host could run the job, as when the autoscaler took it, only the queues count."""
    named = (entry.partition("@")[0] for entry in request.queue.split(","))
    queues = [
        variant
        for name in named
        if name in classes.settings.queues
        for variant in classes.variants(name)
    ]
    usable = [
        host
        for host in hosts
        if _has_room(host, request.resources)
        and any(classes.covers(queue.hosts, host.name) for queue in queues)
    ]
    queue_cpus = _most(queue.max_cpus for queue in queues) / request.host_count
    return LargestRequest(
        cpus=min(queue_cpus, _most(host.cpus for host in usable)),
        memory=min(
            _most(queue.max_memory for queue in queues), _most(host.memory for host in usable)
        ),
        seconds=math.inf if request.reservation else _most(queue.max_time for queue in queues),
        gpu_memory=_most(size for host in usable for size in gpu_sizes(host, request.resources)),
    )


def gpu_sizes(host: HostInfo, resources: Resources) -> list[int]:
    """Returns the size of each GPU of the wanted type, or 0 for one whose size is unknown."""
    wanted = (device for device, name in host.gpus.items() if is_type(resources.gpu_type, name))
    return [host.gpu_memory.get(device, 0) for device in wanted]


def _has_room(host: HostInfo, resources: Resources) -> bool:
    has_gpus = len(gpu_sizes(host, resources)) >= resources.gpu_count
    return has_gpus and host.cpus >= resources.cpus and host.memory >= resources.memory


def _most(limits: Iterable[float | None]) -> float:
    return max((limit or math.inf for limit in limits), default=math.inf)
