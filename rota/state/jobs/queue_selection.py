"""Chooses a job's queues, fills in their default limits, and checks the names in its request."""

import math
from collections.abc import Collection, Iterable, Iterator

from msgspec.structs import replace

from rota.model.cluster.resources import RequestedResources
from rota.model.errors import Refused, did_you_mean
from rota.model.jobs.job import Cause, JobSpec
from rota.model.jobs.request import ResourceRequest
from rota.model.settings.queues import DEFAULT_QUEUE, QueueSettings
from rota.model.settings.site import Settings
from rota.model.wildcards import matches, patterns_in
from rota.policies.limits.applicable_rules import OwnerAccess
from rota.policies.placement import eligibility
from rota.policies.placement.host_classes import HostClasses
from rota.state.tables import Routed, Tables

_MOST_KEPT = 20_000

_Entry = tuple[str, str, QueueSettings]  # an entry (`short@node01`), its queue and settings


def route(
    tables: Tables, spec: JobSpec, *, with_defaults: bool = True, insist: bool = True
) -> JobSpec:
    """Raises `Refused` for an unknown name. With `insist`, also if no queue accepts the job."""
    access = tables.hosts.categories.access(spec.user, spec.project, spec.unix_groups)
    hosts_version = tables.hosts.index.size_version  # Which overrides apply depends on the hosts.
    key = spec.request, spec.limits.cpu_time, access, with_defaults, insist, hosts_version
    if (routed := tables.routes.get(key)) is None:
        if len(tables.routes) >= _MOST_KEPT:
            tables.routes.clear()
        routed = tables.routes[key] = _route(tables, spec, access, with_defaults, insist)
    request, cpu_time, defaulted = routed
    if not defaulted:
        return replace(spec, request=request)
    defaulted = tuple(dict.fromkeys((*spec.limits.defaulted, *defaulted)))
    limits = replace(spec.limits, cpu_time=cpu_time, defaulted=defaulted)
    return replace(spec, request=request, limits=limits)


def default_queues(settings: Settings) -> list[str]:
    queues = settings.queues
    marked = [name for name, queue in queues.items() if queue.default]
    return marked or ([DEFAULT_QUEUE] if DEFAULT_QUEUE in queues else list(queues))


def _route(
    tables: Tables, spec: JobSpec, access: OwnerAccess, with_defaults: bool, insist: bool
) -> Routed:
    classes, cpu_time = tables.hosts.classes, spec.limits.cpu_time
    request = _with_known_names(classes, spec.request)
    named = list(_entries(classes, request.queue))
    denied = [eligibility.check_access(name, queue, access) for _, name, queue in named]
    named = _accepting(named, denied, insist)

    # Set each limit that the job leaves open to its minimum, so that only what it asks for counts.
    memory = request.resources.memory or int(not request.slot_memory)
    least = replace(request.resources, memory=memory)
    minimal = replace(request, resources=least, time_limit=request.time_limit or 1e-9)
    least_cpu = cpu_time or 1e-9
    over = [eligibility.check_limits(name, queue, minimal, least_cpu) for _, name, queue in named]
    taking = _accepting(named, over, insist)

    entries = dict.fromkeys(entry for entry, _, _ in (named if request.queue else taking))
    has_choice = not request.queue and len(default_queues(classes.settings)) > 1
    bare = replace(request, queue=",".join(entries)), cpu_time, ("queue",) if has_choice else ()

    def could_run(routed: Routed) -> bool:
        return tables.launchable.could_run(tables.hosts.categories.category(*routed[:2], access))

    # An override's limits become the job's only if the queue would otherwise refuse the job, or
    # if it could run on no host without them.
    queues = {name: queue for _, name, queue in reversed(taking)}
    routed = _with_limits(bare, queues.values(), with_defaults)
    if not any(each.overrides for each in queues.values()) or could_run(routed):
        return routed
    host_classes = *classes.all.values(), *tables.launchable.hosts.classes.all.values()
    on_hosts = (each.queues[q] for each in host_classes for q in queues if q in each.queues)
    choices = dict.fromkeys(_with_limits(bare, [queue], with_defaults) for queue in on_hosts)
    return max(filter(could_run, choices), key=_generosity, default=routed)


def _generosity(routed: Routed) -> list[float]:
    request, cpu_time, _ = routed
    memory = request.resources.memory or request.slot_memory * request.resources.cpus
    return [limit or math.inf for limit in (request.time_limit, cpu_time, memory)]


def _with_limits(bare: Routed, queues: Collection[QueueSettings], with_defaults: bool) -> Routed:
    """Fills in the limits that a job leaves open, each from the most generous of these queues."""
    request, cpu_time, defaulted = bare
    defaults = {
        "time": _most_generous((each.default_time, each.max_time) for each in queues),
        "cpu_time": _most_generous((each.default_cpu_time, each.max_cpu_time) for each in queues),
        "memory": _most_generous((each.default_memory, each.max_memory) for each in queues),
    }
    given = {
        "time": request.time_limit or request.reservation,
        "cpu_time": cpu_time,
        "memory": request.resources.memory or request.slot_memory,
    }
    if not with_defaults:  # An advance reservation gets only what a queue requires.
        insisted = all(each.max_memory for each in queues)
        defaults = {key: value for key, value in defaults.items() if key != "memory" or insisted}
    filled = {key: value for key, value in defaults.items() if value and not given[key]}
    per_slot = _most_generous((each.default_slot_memory, None) for each in queues)
    if per_slot and with_defaults and not given["memory"]:
        filled["memory"] = per_slot
        request = replace(request, slot_memory=int(per_slot))
    elif "memory" in filled:
        resources = replace(request.resources, memory=int(filled["memory"]))
        request = replace(request, resources=resources)
    request = replace(request, time_limit=filled.get("time", request.time_limit))
    return request, filled.get("cpu_time", cpu_time), (*filled, *defaulted)


def _accepting(named: list[_Entry], causes: list[Cause | None], insist: bool) -> list[_Entry]:
    if all(causes) and insist:
        raise Refused("; ".join(dict.fromkeys(cause.message for cause in causes if cause)))
    return [each for each, cause in zip(named, causes, strict=True) if cause is None] or named


def _most_generous(limits: Iterable[tuple[float | None, float | None]]) -> float | None:
    """A queue's limit is its default, or else its maximum. Having no limit is most generous."""
    each = [min(filter(None, pair), default=None) for pair in limits]
    return None if None in each else max(filter(None, each))


def _entries(classes: HostClasses, requested: str) -> Iterator[_Entry]:
    queues = classes.settings.queues
    for entry in requested.split(",") if requested else default_queues(classes.settings):
        pattern, at, hosts = (part.strip() for part in entry.partition("@"))
        if not (found := [name for name in queues if matches(pattern or "*", name)]):
            raise Refused(f'there is no queue "{pattern}"{did_you_mean(pattern, queues)}')
        _check_groups(classes.settings, [hosts] if at else [])
        for name in found:
            for queue in classes.variants(name):
                yield f"{name}{at}{hosts}", name, queue


def _with_known_names(classes: HostClasses, request: ResourceRequest) -> ResourceRequest:
    _check_groups(classes.settings, (*request.hosts, *request.excluded_hosts))
    known, wanted = classes.settings.parallel_environments, request.parallel_environment
    if wanted is not None and not any(matches(wanted, name) for name in known):
        raise Refused(f'there is no parallel environment "{wanted}"{did_you_mean(wanted, known)}')
    request = replace(request, wants=_without_aliases(classes, request.wants))
    return replace(request, prefers=_without_aliases(classes, request.prefers))


def _without_aliases(classes: HostClasses, wants: RequestedResources) -> RequestedResources:
    """Replaces aliases by resource names. If a resource is given twice, the later one counts."""
    by_name = {classes.catalog.read(word, text)[0]: text for word, text in wants}
    return tuple(sorted(by_name.items()))


def _check_groups(settings: Settings, expressions: Iterable[str]) -> None:
    for pattern in (each for expression in expressions for each in patterns_in(expression)):
        if pattern.startswith("@") and pattern[1:] not in settings.host_groups:
            hint = did_you_mean(pattern[1:], settings.host_groups)
            raise Refused(f'there is no host group "{pattern[1:]}"{hint}')
