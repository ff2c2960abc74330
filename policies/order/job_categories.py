"""Groups jobs into categories. The jobs of a category are alike in all that decides placement."""

import math
from bisect import bisect_left
from collections.abc import Hashable, Sequence

from msgspec.structs import replace

from rota.model.jobs.job import JobSpec
from rota.model.jobs.request import ResourceRequest
from rota.model.settings.ordering import PREDICTIVE_ORDER
from rota.model.units import Seconds
from rota.model.users import Caller
from rota.model.wildcards import matches
from rota.policies.limits.applicable_rules import OwnerAccess, access_of
from rota.policies.placement.host_classes import HostClasses
from rota.policies.placement.host_index import HostIndex
from rota.policies.placement.resolved_request import ReservedResources, ResolvedRequest
from rota.policies.projects.project_tree import Measures, ProjectTree

_MOST_KEPT = 20_000


class Category:
    __slots__ = ("alike", "alternatives", "length", "request", "width")

    def __init__(self, request: ResourceRequest, alternatives: list[ResolvedRequest]) -> None:
        self.request = request
        # There is one for each parallel environment that it names, and each group of GPU types.
        self.alternatives = alternatives
        first, settings = alternatives[0], alternatives[0].classes.settings
        # Categories with the same value here differ only in how long they take.
        self.alike: object = first if len(alternatives) == 1 and not request.reservation else self
        limit = request.time_limit  # A task without one may never end, so it cannot backfill.
        self.length = math.inf if limit is None else limit + settings.backfill.offset
        # A task cannot start unless some host has `width` CPUs free.
        named = [settings.queues[name] for name in first.allowed_hosts if name in settings.queues]
        is_superior = any(each.subordinates for queue in named for each in queue.variants)
        takes_busy_cpus = is_superior or request.reservation is not None
        self.width = 0 if takes_busy_cpus else min(each.per_host for each in alternatives)


class Categories:
    def __init__(self, classes: HostClasses, index: HostIndex) -> None:
        self._classes = classes
        self._index = index
        self.projects = ProjectTree(classes.settings.shares, classes.catalog)
        self.reserved: dict[int, ReservedResources] = {}
        self._access: dict[Hashable, OwnerAccess] = {}
        self._resolved: dict[Hashable, ResolvedRequest] = {}
        self._categories: dict[Hashable, Category] = {}

        # Every queue treats alike the time limits that lie between the same two bounds.
        queues = classes.settings.queue_variants
        bounds = {bound for each in queues for bound in (each.max_time, each.max_cpu_time)}
        self._time_bounds = sorted(filter(None, bounds))

    def access(self, user: str, project: str | None, groups: frozenset[str]) -> OwnerAccess:
        if (found := self._access.get((user, project, groups))) is None:
            found = access_of(Caller(user, groups), project, self._classes.settings, self.projects)
            self._access[user, project, groups] = found
        return found

    def of(self, spec: JobSpec) -> Category:
        access = self.access(spec.user, spec.project, spec.unix_groups)
        # Whether a job is forecast to fit a gap depends on its user.
        user = spec.user if self._classes.settings.order.policy == PREDICTIVE_ORDER else ""
        return self.category(spec.request, spec.limits.cpu_time, access, user)

    def category(
        self,
        request: ResourceRequest,
        cpu_time: Seconds | None,
        access: OwnerAccess,
        user: str = "",
    ) -> Category:
        key = request, self._time_class(cpu_time), access, user
        if (category := self._categories.get(key)) is None:
            if len(self._categories) >= _MOST_KEPT:  # Jobs keep the categories that they have.
                self._categories.clear()
                self._resolved.clear()
            resolved = [
                self.resolve(each, cpu_time, access, group)
                for each in self._variants(request)
                for group in _gpu_groups(request, access)
            ]
            category = self._categories[key] = Category(request, resolved)
        return category

    def resolve(
        self,
        request: ResourceRequest,
        cpu_time: Seconds | None,
        access: OwnerAccess,
        gpu_group: Measures | None,
    ) -> ResolvedRequest:
        times = self._time_class(request.time_limit), self._time_class(cpu_time)
        key = replace(request, time_limit=None), times, access, gpu_group
        if (resolved := self._resolved.get(key)) is None:
            reserved = self.reserved.get(request.reservation or 0)
            resolved = ResolvedRequest(
                self._classes, request, cpu_time, access, reserved, gpu_group
            )
            self._resolved[key] = resolved
        resolved.add_new_hosts(self._index)
        return resolved

    def _variants(self, request: ResourceRequest) -> list[ResourceRequest]:
        if request.parallel_environment is None:
            return [request]
        known = self._classes.settings.parallel_environments
        named = [name for name in known if matches(request.parallel_environment, name)]
        return [replace(request, parallel_environment=name) for name in named] or [request]

    def _time_class(self, limit: Seconds | None) -> int:
        return bisect_left(self._time_bounds, limit or math.inf)


def _gpu_groups(request: ResourceRequest, access: OwnerAccess) -> Sequence[Measures | None]:
    """GPU types are told apart only if a guarantee or a limit names one."""
    node, count = access.project, request.resources.gpu_count
    if node is None or not count or not node.tree.gpu_measures:
        return [None]
    return node.tree.gpu_groups(node, may_mix=count > 1 or request.is_parallel)
