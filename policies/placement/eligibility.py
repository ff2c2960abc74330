"""Checks the fixed constraints of a request, which no task's start or end can change.

To add one, write a function that returns a `Cause` or None, and list it in `_CONSTRAINTS`.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from rota.model.cluster.resources import BUILT_IN, NO_VALUE, Value
from rota.model.jobs.job import Cause
from rota.model.jobs.request import ResourceRequest
from rota.model.settings.queues import QueueSettings
from rota.model.units import Seconds, format_duration, format_size, plural
from rota.model.wildcards import list_matches, patterns_in
from rota.policies.limits.applicable_rules import OwnerAccess
from rota.policies.placement.host_classes import HostClass, HostClasses


class Candidate(NamedTuple):
    """A request together with one queue on one host class, which may or may not accept it."""

    classes: HostClasses
    host_class: HostClass
    queue: str
    settings: QueueSettings
    request: ResourceRequest
    cpu_time: Seconds | None
    requested: Mapping[str, Value]
    access: OwnerAccess


def refusal(candidate: Candidate) -> Cause | None:
    return next(filter(None, (check(candidate) for check in _CONSTRAINTS)), None)


def check_access(name: str, queue: QueueSettings, access: OwnerAccess) -> Cause | None:
    if not access.passes(queue.users, queue.excluded_users):
        message = f'the queue "{name}" is not open to its owner'
        if queue.subordinates:
            message += "; a queue that suspends other jobs is for operators and its `users`"
        return Cause("access", message)
    if queue.projects in access.rejecting_filters:
        projects = ", ".join(queue.projects)
        return Cause("access", f'the queue "{name}" takes only the projects {projects}')
    return None


def check_limits(
    name: str, queue: QueueSettings, request: ResourceRequest, cpu_time: Seconds | None
) -> Cause | None:
    for option, asked, most in (
        ("--time", request.time_limit, None if request.reservation else queue.max_time),
        ("--cpu-time", cpu_time, queue.max_cpu_time),
    ):
        if most is not None and (asked is None or asked > most):
            return _over_limit(name, f"{option} {format_duration(most, exact=True)}")
    memory = request.memory_with(request.most_slots or request.resources.cpus)
    if queue.max_memory is not None and not 0 < memory <= queue.max_memory:
        return _over_limit(name, f"--memory {format_size(queue.max_memory)}")
    if queue.max_cpus is not None and request.cpus > queue.max_cpus:
        return _over_limit(name, plural(queue.max_cpus, "CPU"))
    if queue.max_cpus is not None and request.whole_hosts:
        return _over_limit(name, f"{plural(queue.max_cpus, 'CPU')}, so it takes no --exclusive job")
    return None


def is_reported(classes: HostClasses, host_class: HostClass, queue: str, name: str) -> bool:
    """Returns whether the value comes from the host's reports, and not from the settings."""
    has_source = name in BUILT_IN or bool(classes.settings.execution.sensors)
    return has_source and classes.fixed_value(host_class, queue, name) is None


def meets(classes: HostClasses, name: str, wanted: Value, value: Value | None) -> bool:
    """A missing flag counts as false. Any other value must exist, unless the request waives it."""
    resource = classes.catalog[name]
    if resource.exclusive and not wanted:
        return True
    if value is None and resource.type == "flag":
        value = False
    if value is None and resource.type == "string":
        return NO_VALUE in patterns_in(str(wanted))
    return value is not None and resource.relation_holds(wanted, value)


def mismatch(classes: HostClasses, name: str, wanted: Value, value: Value | None) -> Cause:
    resource = classes.catalog[name]
    found = "it is not available" if value is None else f"the value is {resource.format(value)}"
    return Cause("resource", f"needs {name}={resource.format(wanted)}; {found}")


def _over_limit(name: str, most: str) -> Cause:
    return Cause("queue_limit", f'the queue "{name}" allows at most {most}')


def _check_environment(candidate: Candidate) -> Cause | None:
    name = candidate.request.parallel_environment
    if name is None or list_matches(candidate.settings.parallel_environments, name):
        return None
    lacking = f'the queue "{candidate.queue}" has no parallel environment "{name}"'
    return Cause("environment", lacking)


def _check_values(candidate: Candidate) -> Cause | None:
    classes, host_class, queue = candidate[:3]
    for name, wanted in candidate.requested.items():
        if is_reported(classes, host_class, queue, name):
            continue
        value = classes.fixed_value(host_class, queue, name)
        if classes.catalog[name].consumable:
            is_asked = wanted and name in dict(candidate.request.wants)  # not only by default
            if is_asked and value is None:
                return mismatch(classes, name, wanted, None)
        elif not meets(classes, name, wanted, value):
            return mismatch(classes, name, wanted, value)
    return None


def _check_forced(candidate: Candidate) -> Cause | None:
    classes, host_class, queue = candidate[:3]
    asked = dict(candidate.request.wants)
    for name, resource in classes.catalog.site_defined.items():
        is_asked = name in asked and candidate.requested.get(name)
        if resource.forced and classes.fixed_value(host_class, queue, name) and not is_asked:
            return Cause("forced", f'only jobs that ask for "{name}" may run there')
    return None


_CONSTRAINTS: tuple[Callable[[Candidate], Cause | None], ...] = (
    lambda each: check_access(each.queue, each.settings, each.access),
    lambda each: check_limits(each.queue, each.settings, each.request, each.cpu_time),
    _check_environment,
    _check_values,
    _check_forced,
)
