"""Works out what each job of a workload asks for, under the settings that are being tried."""

import math
from collections.abc import Hashable, Iterable

from msgspec.structs import replace

from rota.model.cluster.resources import RequestedResources
from rota.model.jobs.request import ResourceRequest, Resources
from rota.model.settings.site import Settings
from rota.model.wildcards import matches, patterns_in
from rota.simulator.workload import TraceJob, Workload


class JobRequests:
    """Drops from a request the queues, host groups and so on that the settings do not have."""

    def __init__(self, workload: Workload, settings: Settings) -> None:
        self._settings = settings
        self._is_all_preemptible = workload.is_all_preemptible
        self._resources = resources_with_values(workload, settings)
        self._known: dict[Hashable, ResourceRequest] = {}  # Equal jobs share one request.

    def of(self, job: TraceJob) -> ResourceRequest:
        size = job.cpus, job.memory, job.gpus, job.host_count
        key = size, job.limit, job.queue, job.environment, job.request
        if (request := self._known.get(key)) is None:
            request = self._adapted(job, job.request or _from_parts(job))
            if self._is_all_preemptible:
                request = replace(request, preemptible=True)
            self._known[key] = request
        return request

    def _adapted(self, job: TraceJob, request: ResourceRequest) -> ResourceRequest:
        queues = (entry for entry in request.queue.split(",") if self._has_queue(entry))
        request = replace(
            request,
            queue=",".join(queues),
            wants=self._with_values(request.wants),
            prefers=self._with_values(request.prefers),
            hosts=request.hosts if self._has_groups(request.hosts) else (),
            excluded_hosts=tuple(one for one in request.excluded_hosts if self._has_groups([one])),
            reservation=None,
            capabilities=(),
        )
        wanted, known = request.parallel_environment, self._settings.parallel_environments
        if wanted is None or any(matches(wanted, name) for name in known):
            return request
        per_host = replace(request.resources, cpus=math.ceil(job.cpus / job.host_count))
        return replace(
            request, resources=per_host, host_count=job.host_count, parallel_environment=None
        )

    def _has_queue(self, entry: str) -> bool:
        name, _, hosts = entry.partition("@")
        return name in self._settings.queues and (not hosts or self._has_groups([hosts]))

    def _has_groups(self, expressions: Iterable[str]) -> bool:
        patterns = (pattern for each in expressions for pattern in patterns_in(each))
        return all(one[1:] in self._settings.host_groups for one in patterns if one[0] == "@")

    def _with_values(self, wanted: RequestedResources) -> RequestedResources:
        return tuple((name, value) for name, value in wanted if name in self._resources)


def resources_with_values(workload: Workload, settings: Settings) -> set[str]:
    """Returns the resources that have a value in a replay, where no load is measured."""
    names = {"hostname", "qname", "arch", "num_proc", "mem_total"}
    for name, resource in settings.resources.items():
        if resource.cluster is not None or resource.hosts or resource.queues:
            names.add(name)
    for host in workload.hosts:
        names.update(host.labels, host.custom)
    return names


def _from_parts(job: TraceJob) -> ResourceRequest:
    """In a parallel environment, a request has the CPUs of all its hosts."""
    if job.environment is not None:
        whole = Resources(job.cpus, job.memory, job.gpus)
        return ResourceRequest(whole, job.limit, job.queue, parallel_environment=job.environment)
    cpus = job.cpus if job.host_count == 1 else math.ceil(job.cpus / job.host_count)
    per_host = Resources(cpus, job.memory, job.gpus)
    return ResourceRequest(per_host, job.limit, job.queue, host_count=job.host_count)
