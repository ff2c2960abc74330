"""Categories: jobs whose requests and owners are alike in all that decides where they run."""

import math
from bisect import bisect_left
from collections.abc import Hashable

from msgspec.structs import replace

from rota.model.jobs.job import JobSpec, Request
from rota.model.settings.ordering import PREDICTIVE_ORDER
from rota.model.units import Seconds
from rota.model.users import Caller
from rota.model.wildcards import matches
from rota.policies.limits.owner_access import Clearance, clearance_of
from rota.policies.placement.host_classes import Site
from rota.policies.placement.host_index import HostIndex
from rota.policies.placement.resolved_request import Enclosure, Shape

_MOST_KEPT = 20_000


class Category:
    __slots__ = ("alike", "length", "request", "shapes", "width")

    def __init__(self, request: Request, shapes: list[Shape], offset: Seconds) -> None:
        self.request = request
        self.shapes = shapes  # one for each parallel environment that it names
        # Categories with the same value here differ only in how long they take.
        self.alike: object = shapes[0] if len(shapes) == 1 and not request.reservation else self
        # With no time limit it may never end, so it may pass no reservation.
        self.length = math.inf if request.time_limit is None else request.time_limit + offset
        # It cannot start unless some host has so many CPUs free.
        queues = shapes[0].site.settings.queues
        named = [queues[name] for name in shapes[0].named if name in queues]
        is_superior = any(each.subordinates for queue in named for each in queue.variants)
        is_inside = request.reservation is not None
        self.width = 0 if is_superior or is_inside else min(shape.unit for shape in shapes)


class Catalog:
    def __init__(self, site: Site, index: HostIndex) -> None:
        self._site = site
        self._index = index
        self.enclosures: dict[int, Enclosure] = {}
        self._clearances: dict[Hashable, Clearance] = {}
        self._shapes: dict[Hashable, Shape] = {}
        self._categories: dict[Hashable, Category] = {}

        # Time limits between the same two of these are all alike to every queue.
        places = site.settings.queue_variants
        bounds = {bound for each in places for bound in (each.max_time, each.max_cpu_time)}
        self._time_bounds = sorted(filter(None, bounds))

    def clearance(self, user: str, project: str | None, groups: frozenset[str]) -> Clearance:
        if (found := self._clearances.get((user, project, groups))) is None:
            found = clearance_of(Caller(user, groups), project, self._site.settings)
            self._clearances[user, project, groups] = found
        return found

    def of(self, spec: JobSpec) -> Category:
        clearance = self.clearance(spec.user, spec.project, spec.unix_groups)
        # What is forecast to fit a gap depends on whose it is.
        is_personal = self._site.settings.order.policy == PREDICTIVE_ORDER
        return self.category(spec.request, spec.limits.cpu_time, clearance, spec.user * is_personal)

    def category(
        self, request: Request, cpu_time: Seconds | None, clearance: Clearance, user: str = ""
    ) -> Category:
        key = request, self._time_class(cpu_time), clearance, user
        if (category := self._categories.get(key)) is None:
            if len(self._categories) >= _MOST_KEPT:  # a job that has one keeps it
                self._categories.clear()
                self._shapes.clear()
            shapes = [self.shape(each, cpu_time, clearance) for each in self._variants(request)]
            category = Category(request, shapes, self._site.settings.backfill.offset)
            self._categories[key] = category
        return category

    def shape(self, request: Request, cpu_time: Seconds | None, clearance: Clearance) -> Shape:
        times = self._time_class(request.time_limit), self._time_class(cpu_time)
        key = replace(request, time_limit=None), times, clearance
        if (shape := self._shapes.get(key)) is None:
            enclosure = self.enclosures.get(request.reservation or 0)
            shape = self._shapes[key] = Shape(self._site, request, cpu_time, clearance, enclosure)
        shape.catch_up(self._index)
        return shape

    def _variants(self, request: Request) -> list[Request]:
        if request.environment is None:
            return [request]
        known = self._site.settings.parallel_environments
        named = [name for name in known if matches(request.environment, name)]
        return [replace(request, environment=name) for name in named] or [request]

    def _time_class(self, limit: Seconds | None) -> int:
        return bisect_left(self._time_bounds, limit or math.inf)
