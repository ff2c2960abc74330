"""What operators do to queues and hosts: disable, suspend, clear and drain them, and undo that."""

from msgspec.structs import replace

from rota.model.cluster.queue_flags import DRAINED, Mark
from rota.model.errors import Invalid, NotFound, Refused, suggestion
from rota.model.messages.events import Answer, Operate
from rota.model.units import Moment
from rota.model.wildcards import matches
from rota.policies.limits.access_lists import require_operator
from rota.state.tables import Tables

_Place = tuple[str, str]  # a queue and a host; either may be empty, for all


def operate(tables: Tables, command: Operate, now: Moment) -> Answer:
    require_operator(command.caller, tables.settings, "change the state of a queue or host")
    find = _hosts if command.kind == DRAINED else _instances
    try:
        places = [place for pattern in command.patterns for place in find(tables, pattern)]
    except Invalid as error:
        raise Refused(str(error)) from None
    already_asked = set(tables.attempts.unconfirmed)

    answer = Answer()
    for queue, host in dict.fromkeys(places):
        mark = Mark(command.kind, queue, host, command.reason, now)
        if command.is_on:
            tables.conditions.put(mark)
        if command.is_on and command.kind == DRAINED:
            for attempt in tables.hosts[host].attempts.values():
                tables.attempts.migrate(attempt, "drain")
        is_undrain = command.kind == DRAINED and not command.is_on
        was_failing = is_undrain and tables.quarantine.pardon(host)
        if command.is_on or _lift(tables, mark) or was_failing:
            answer.changed["@".join(filter(None, (queue, host)))] = 1
    tables.review(now)
    tables.suspensions.settle(now)
    answer.awaiting = sorted(tables.attempts.unconfirmed - already_asked)
    return answer


def _lift(tables: Tables, mark: Mark) -> bool:
    conditions = tables.conditions
    if mark.queue and mark.host and (whole := conditions.marks.get((mark.kind, mark.queue, ""))):
        conditions.lift(whole)  # and it stays on the queue's other hosts, one by one
        for host in tables.hosts:
            if mark.queue in host.kind.queues and not conditions.mark_on(
                mark.kind, mark.queue, host.info.name
            ):
                conditions.put(replace(whole, host=host.info.name))

    if mark.host:
        found = list(filter(None, [conditions.marks.get((mark.kind, mark.queue, mark.host))]))
    else:
        marks = conditions.marks.values()
        found = [each for each in marks if (each.kind, each.queue) == (mark.kind, mark.queue)]
    for each in found:
        conditions.lift(each)
    return bool(found)


def _hosts(tables: Tables, pattern: str) -> list[_Place]:
    names = [host.info.name for host in tables.hosts]
    if not (found := [name for name in names if tables.hosts.site.covers((pattern,), name)]):
        groups = (f"@{name}" for name in tables.settings.host_groups)
        raise NotFound(f'there is no host "{pattern}"{suggestion(pattern, [*names, *groups])}')
    return [("", name) for name in found]


def _instances(tables: Tables, entry: str) -> list[_Place]:
    pattern, at, hosts = entry.partition("@")
    known = tables.settings.queues
    if not (queues := [name for name in known if matches(pattern or "*", name)]):
        raise NotFound(f'there is no queue "{pattern}"{suggestion(pattern, known)}')
    if not at:
        return [(queue, "") for queue in queues]

    names = [name for _, name in _hosts(tables, hosts)]
    found = [(q, name) for name in names for q in queues if q in tables.hosts[name].kind.queues]
    if not found:
        raise Refused(f'the queue "{pattern}" is not on {hosts}; `rota queues` lists where it is')
    return found
