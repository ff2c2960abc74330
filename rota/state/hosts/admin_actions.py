"""Lets operators disable, suspend, clear and drain queues and hosts, and undo that."""

from msgspec.structs import replace

from rota.model.cluster.queue_flags import DISABLED, DRAINED, ERROR, SUSPENDED, QueueFlag
from rota.model.errors import Invalid, NotFound, Refused, did_you_mean
from rota.model.messages.events import Answer, SetQueueFlag
from rota.model.units import Moment
from rota.model.wildcards import matches
from rota.policies.limits.access_lists import require_operator
from rota.state import audit_log
from rota.state.tables import Tables

_Place = tuple[str, str]  # a queue and a host. An empty name stands for all of them.

_AUDIT_ACTIONS = {  # by the kind of flag, and whether it is set
    (DRAINED, True): "drain",
    (DRAINED, False): "undrain",
    (DISABLED, True): "disable_queue",
    (DISABLED, False): "enable_queue",
    (SUSPENDED, True): "suspend_queue",
    (SUSPENDED, False): "resume_queue",
    (ERROR, True): "set_queue_error",
    (ERROR, False): "clear_queue_error",
}


def operate(tables: Tables, command: SetQueueFlag, now: Moment) -> Answer:
    require_operator(command.caller, tables.settings, "change the state of a queue or host")
    find = _hosts if command.kind == DRAINED else _instances
    try:
        places = [place for pattern in command.patterns for place in find(tables, pattern)]
    except Invalid as error:
        raise Refused(str(error)) from None
    already_asked = set(tables.attempts.unconfirmed)

    answer, already_set = Answer(), set()
    for queue, host in dict.fromkeys(places):
        flag = QueueFlag(command.kind, queue, host, command.reason, now)
        name = "@".join(filter(None, (queue, host)))
        if command.is_on:
            earlier = tables.queue_states.flags.get((command.kind, queue, host))
            if earlier is not None and earlier.reason == command.reason:
                already_set.add(name)
            tables.queue_states.set_flag(flag)
        was_failing = False
        if command.kind == DRAINED and command.is_on:
            for attempt in tables.hosts[host].attempts.values():
                tables.attempts.migrate(attempt, "drain")
        elif command.kind == DRAINED:
            was_failing = tables.quarantine.reopen(host)
        if command.is_on or _clear_flag(tables, flag) or was_failing:
            answer.changed[name] = 1
    if changed := [name for name in answer.changed if name not in already_set]:
        _record(tables, command, changed, now)
    tables.review(now)
    tables.suspensions.apply(now)
    answer.awaiting = sorted(tables.attempts.unconfirmed - already_asked)
    return answer


def _record(tables: Tables, command: SetQueueFlag, names: list[str], now: Moment) -> None:
    details: dict[str, object] = {"hosts" if command.kind == DRAINED else "queues": names}
    if command.is_on:
        details["reason"] = command.reason
    action = _AUDIT_ACTIONS[command.kind, command.is_on]
    audit_log.record(tables, command.caller, action, now, details)


def _clear_flag(tables: Tables, flag: QueueFlag) -> bool:
    states = tables.queue_states
    if flag.queue and flag.host and (whole := states.flags.get((flag.kind, flag.queue, ""))):
        states.clear_flag(whole)  # The queue's other hosts each get a flag of their own instead.
        for host in tables.hosts:
            name, has_queue = host.info.name, flag.queue in host.host_class.queues
            if has_queue and not states.flag_on(flag.kind, flag.queue, name):
                states.set_flag(replace(whole, host=name))

    if flag.host:
        found = list(filter(None, [states.flags.get((flag.kind, flag.queue, flag.host))]))
    else:
        flags = states.flags.values()
        found = [each for each in flags if (each.kind, each.queue) == (flag.kind, flag.queue)]
    for each in found:
        states.clear_flag(each)
    return bool(found)


def _hosts(tables: Tables, pattern: str) -> list[_Place]:
    names = [host.info.name for host in tables.hosts]
    if not (found := [name for name in names if tables.hosts.classes.covers((pattern,), name)]):
        groups = (f"@{name}" for name in tables.settings.host_groups)
        raise NotFound(f'there is no host "{pattern}"{did_you_mean(pattern, [*names, *groups])}')
    return [("", name) for name in found]


def _instances(tables: Tables, entry: str) -> list[_Place]:
    pattern, at, hosts = entry.partition("@")
    known = tables.settings.queues
    if not (queues := [name for name in known if matches(pattern or "*", name)]):
        raise NotFound(f'there is no queue "{pattern}"{did_you_mean(pattern, known)}')
    if not at:
        return [(queue, "") for queue in queues]

    named = (tables.hosts[name] for _, name in _hosts(tables, hosts))
    found = [(q, host.info.name) for host in named for q in queues if q in host.host_class.queues]
    if not found:
        raise Refused(f'the queue "{pattern}" is not on {hosts}; `rota queues` lists where it is')
    return found
