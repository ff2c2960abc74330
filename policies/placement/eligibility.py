"""The constraints that no start or end changes. Each gives a refusal, or None."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from rota.model.cluster.resources import BUILT_IN, NO_VALUE, Value
from rota.model.jobs.job import Cause, Request
from rota.model.settings.queues import QueueSettings
from rota.model.units import Seconds, format_duration, format_size, plural
from rota.model.wildcards import names, patterns_in
from rota.policies.limits.owner_access import Clearance
from rota.policies.placement.host_classes import Kind, Site


class Application(NamedTuple):
    """A request, put to one queue on one kind of host."""

    site: Site
    kind: Kind
    name: str
    queue: QueueSettings
    request: Request
    cpu_time: Seconds | None
    wants: Mapping[str, Value]
    clearance: Clearance


def refusal(application: Application) -> Cause | None:
    return next(filter(None, (check(application) for check in _CONSTRAINTS)), None)


def access(name: str, queue: QueueSettings, clearance: Clearance) -> Cause | None:
    if not clearance.passes(queue.users, queue.excluded_users):
        since = "; a queue that suspends other jobs is for operators and its `users`"
        closed = f'the queue "{name}" is not open to its owner'
        return Cause("access", closed + since * bool(queue.subordinates))
    if queue.projects in clearance.foreign_projects:
        projects = ", ".join(queue.projects)
        return Cause("access", f'the queue "{name}" takes only the projects {projects}')
    return None


def largest(
    name: str, queue: QueueSettings, request: Request, cpu_time: Seconds | None
) -> Cause | None:
    for option, asked, most in (
        ("--time", request.time_limit, None if request.reservation else queue.max_time),
        ("--cpu-time", cpu_time, queue.max_cpu_time),
    ):
        if most is not None and (asked is None or asked > most):
            return _over(name, f"{option} {format_duration(most, exact=True)}")
    memory = request.resources.memory + request.slot_memory * (
        request.most_slots or request.resources.cpus
    )
    if queue.max_memory is not None and not 0 < memory <= queue.max_memory:
        return _over(name, f"--memory {format_size(queue.max_memory)}")
    if queue.max_cpus is not None and request.slots > queue.max_cpus:
        return _over(name, plural(queue.max_cpus, "CPU"))
    return None


def is_reported(site: Site, kind: Kind, queue: str, name: str) -> bool:
    """Whether the value comes from the host as it is now, and not from the settings."""
    has_source = name in BUILT_IN or bool(site.settings.execution.sensors)
    return has_source and site.fixed(kind, queue, name) is None


def meets(site: Site, name: str, wanted: Value, value: Value | None) -> bool:
    """A flag that a host does not have is false. Other values must be there, or be waived."""
    resource = site.vocabulary[name]
    if resource.exclusive and not wanted:
        return True
    if value is None and resource.type == "flag":
        value = False
    if value is None and resource.type == "string":
        return NO_VALUE in patterns_in(str(wanted))
    return value is not None and resource.relates(wanted, value)


def mismatch(site: Site, name: str, wanted: Value, value: Value | None) -> Cause:
    resource = site.vocabulary[name]
    found = "it is not to be had" if value is None else f"the value is {resource.format(value)}"
    return Cause("resource", f"needs {name}={resource.format(wanted)}; {found}")


def _over(name: str, most: str) -> Cause:
    return Cause("queue_limit", f'the queue "{name}" allows at most {most}')


def _environment(application: Application) -> Cause | None:
    name = application.request.environment
    if name is None or names(application.queue.parallel_environments, name):
        return None
    lacking = f'the queue "{application.name}" has no parallel environment "{name}"'
    return Cause("environment", lacking)


def _values(application: Application) -> Cause | None:
    site, kind, queue = application[:3]
    for name, wanted in application.wants.items():
        if is_reported(site, kind, queue, name):
            continue
        value = site.fixed(kind, queue, name)
        if site.vocabulary[name].consumable:
            is_asked = wanted and name in dict(application.request.wants)  # and not a default
            if is_asked and value is None:
                return mismatch(site, name, wanted, None)
        elif not meets(site, name, wanted, value):
            return mismatch(site, name, wanted, value)
    return None


def _forced(application: Application) -> Cause | None:
    site, kind, queue = application[:3]
    asked = dict(application.request.wants)
    for name, resource in site.vocabulary.own.items():
        is_asked = name in asked and application.wants.get(name)
        if resource.forced and site.fixed(kind, queue, name) and not is_asked:
            return Cause("forced", f'only jobs that ask for "{name}" may run there')
    return None


_CONSTRAINTS: tuple[Callable[[Application], Cause | None], ...] = (
    lambda each: access(each.name, each.queue, each.clearance),
    lambda each: largest(each.name, each.queue, each.request, each.cpu_time),
    _environment,
    _values,
    _forced,
)
