"""Computes a job's urgency from its requested resources, its waiting time and its deadline."""

from typing import NamedTuple

from rota.model.cluster.resources import NUMERIC_TYPES, ResourceCatalog
from rota.model.errors import Refused
from rota.model.jobs.job import Job
from rota.model.jobs.request import ResourceRequest
from rota.model.settings.site import Settings
from rota.model.units import Moment
from rota.model.wildcards import matches


class Urgency(NamedTuple):
    resources: float
    waiting: float
    deadline: float


class Urgencies:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._weights = settings, settings.urgency
        self._catalog = ResourceCatalog(settings.resources)
        weights = self._weights
        named = any(resource.urgency for resource in settings.resources.values())
        self._weighs_requests = bool(weights.cpus or weights.gpus or weights.memory or named)

    def of(self, job: Job, now: Moment) -> Urgency:
        weights, deadline = self._weights, job.spec.deadline
        return Urgency(
            self.of_request(job.spec.request),
            weights.waiting_time * max(now - job.progress.submitted_at, 0.0),
            0.0 if deadline is None else weights.deadline / max(deadline - now, 1.0),
        )

    def of_request(self, request: ResourceRequest) -> float:
        if not self._weighs_requests:
            return 0.0
        need, weights, slots = request.resources, self._weights, self._slots(request)
        memory = need.memory * request.host_count + request.slot_memory * slots
        gpus = need.gpus or need.gpu_count  # The fraction for GPU memory is not known yet.
        urgency = slots * weights.cpus + gpus * request.host_count * weights.gpus
        urgency += memory / 2**30 * weights.memory
        for word, text in request.wants:
            try:
                name, value = self._catalog.read(word, text)
            except Refused:  # The resource no longer exists, so the job cannot start.
                continue
            resource = self._catalog[name]
            if resource.type in NUMERIC_TYPES:
                is_per_slot = resource.per == "slot" or not resource.consumable
                urgency += resource.urgency * float(value) * (slots if is_per_slot else 1)
            else:
                urgency += resource.urgency
        return urgency

    def _slots(self, request: ResourceRequest) -> float:
        """Returns the number of slots that a request for a range of slots counts as."""
        least, most = request.cpus, request.most_slots
        for name, environment in self._settings.parallel_environments.items():
            if most is not None and matches(request.parallel_environment or name, name):
                most, rule = min(most, environment.slots or most), environment.urgency_slots
                choices = {"min": least, "max": most, "avg": (least + most) / 2}
                return rule if isinstance(rule, int) else choices[rule]
        return least
