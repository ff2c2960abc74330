"""Making sense of a request: its queues with their default limits, its resources and hosts."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from rota.model.cluster.resources import Wants
from rota.model.errors import Refused, suggestion
from rota.model.jobs.job import JobSpec, Request
from rota.model.settings.queues import DEFAULT_QUEUE, QueueSettings
from rota.model.settings.site import Settings
from rota.model.units import Seconds
from rota.model.wildcards import matches, patterns_in
from rota.policies.limits.owner_access import Clearance
from rota.policies.placement import eligibility
from rota.policies.placement.host_classes import Site
from rota.state.tables import Routed, Tables

_MOST_KEPT = 20_000

_Candidate = tuple[str, str, QueueSettings]  # an entry such as `short@node01`, its queue, and terms


def route(
    tables: Tables, spec: JobSpec, *, with_defaults: bool = True, insist: bool = True
) -> JobSpec:
    """Raises `Refused` for an unknown name, and with `insist` if no queue would take it."""
    clearance = tables.hosts.catalog.clearance(spec.user, spec.project, spec.unix_groups)
    key = spec.request, spec.limits.cpu_time, clearance, with_defaults, insist
    if (routed := tables.routes.get(key)) is None:
        if len(tables.routes) >= _MOST_KEPT:
            tables.routes.clear()
        routed = tables.routes[key] = _route(tables.hosts.site, *key)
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
    site: Site,
    request: Request,
    cpu_time: Seconds | None,
    clearance: Clearance,
    with_defaults: bool,
    insist: bool,
) -> Routed:
    request = _with_known_names(site, request)
    named = list(_candidates(site, request.queue))
    barred = [eligibility.access(name, terms, clearance) for _, name, terms in named]
    if all(barred) and insist:
        raise Refused("; ".join(dict.fromkeys(cause.message for cause in barred if cause)))
    named = [each for each, cause in zip(named, barred, strict=True) if cause is None] or named

    # With what it leaves open at its least, so that only what it asks for counts against it.
    least = replace(
        request.resources, memory=request.resources.memory or int(not request.slot_memory)
    )
    modest = replace(request, resources=least, time_limit=request.time_limit or 1e-9)
    over = [eligibility.largest(name, terms, modest, cpu_time or 1e-9) for _, name, terms in named]
    if all(over) and insist:
        raise Refused("; ".join(dict.fromkeys(cause.message for cause in over if cause)))
    taking = [each for each, cause in zip(named, over, strict=True) if cause is None] or named

    entries = dict.fromkeys(entry for entry, _, _ in (named if request.queue else taking))
    has_choice = not request.queue and len(default_queues(site.settings)) > 1
    request = replace(request, queue=",".join(entries))
    # An override counts only for a job that the queue as it is written would not take.
    queues = list({name: terms for _, name, terms in reversed(taking)}.values())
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
    if not with_defaults:  # an advance reservation needs only what a queue insists on
        insisted = all(each.max_memory for each in queues)
        defaults = {key: value for key, value in defaults.items() if key != "memory" or insisted}
    filled = {key: value for key, value in defaults.items() if value and not given[key]}
    resources = replace(
        request.resources, memory=int(filled.get("memory", request.resources.memory))
    )
    request = replace(
        request, resources=resources, time_limit=filled.get("time", request.time_limit)
    )
    return request, filled.get("cpu_time", cpu_time), (*filled, *["queue"] * has_choice)


def _most_generous(limits: Iterable[tuple[float | None, float | None]]) -> float | None:
    """Each queue's limit is its default or else its largest, and none is the most generous."""
    each = [min(filter(None, pair), default=None) for pair in limits]
    return None if None in each else max(filter(None, each))


def _candidates(site: Site, requested: str) -> Iterator[_Candidate]:
    queues = site.settings.queues
    for entry in requested.split(",") if requested else default_queues(site.settings):
        pattern, at, hosts = (part.strip() for part in entry.partition("@"))
        if not (found := [name for name in queues if matches(pattern or "*", name)]):
            raise Refused(f'there is no queue "{pattern}"{suggestion(pattern, queues)}')
        _check_groups(site.settings, [hosts] if at else [])
        for name in found:
            for terms in site.variants(name):
                yield f"{name}{at}{hosts}", name, terms


def _with_known_names(site: Site, request: Request) -> Request:
    _check_groups(site.settings, (*request.hosts, *request.excluded_hosts))
    known, wanted = site.settings.parallel_environments, request.environment
    if wanted is not None and not any(matches(wanted, name) for name in known):
        raise Refused(f'there is no parallel environment "{wanted}"{suggestion(wanted, known)}')
    return replace(
        request, wants=_named(site, request.wants), prefers=_named(site, request.prefers)
    )


def _named(site: Site, wants: Wants) -> Wants:
    """By their own names and not by aliases. Of two for one resource, the later counts."""
    return tuple(
        sorted({site.vocabulary.read(word, text)[0]: text for word, text in wants}.items())
    )


def _check_groups(settings: Settings, expressions: Iterable[str]) -> None:
    for pattern in (each for expression in expressions for each in patterns_in(expression)):
        if pattern.startswith("@") and pattern[1:] not in settings.host_groups:
            hint = suggestion(pattern[1:], settings.host_groups)
            raise Refused(f'there is no host group "{pattern[1:]}"{hint}')
