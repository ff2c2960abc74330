"""Formats the output of `rota queues`, `rota resources` and `rota quotas`."""

from collections import Counter

from rota.cli.output.tables import table
from rota.client.record import Fields
from rota.model.terminal_text import printable
from rota.model.units import format_duration, format_size

_MOST_NOTES = 20


def queue_report(queues: list[Fields]) -> str:
    titles = ("QUEUE", "STATE", ">HOSTS", ">SLOTS", ">PRIORITY", ">MAX TIME", "NOTE")
    notes = [
        printable(f"{queue['name']}@{instance['host']}: {cause['message']}")
        for queue in queues
        for instance in queue["instances"]
        for cause in instance["states"]
    ]
    if len(notes) > _MOST_NOTES:
        notes[_MOST_NOTES:] = [f"and {len(notes) - _MOST_NOTES:,} more; --hosts lists them all"]
    return "\n\n".join(filter(None, [table(titles, map(_queue_row, queues)), "\n".join(notes)]))


def _queue_row(queue: Fields) -> tuple[str, ...]:
    instances = queue["instances"]
    states = Counter(_state(instance) for instance in instances)
    notes = [
        queue["default"] and "default",
        queue["subordinates"] and f"preempts {', '.join(queue['subordinates'])}",
        queue["calendar"] and f"calendar {queue['calendar']}",
    ]
    return (
        queue["name"],
        ", ".join(f"{n} {state}" if len(states) > 1 else state for state, n in states.items())
        or "no hosts",
        str(len(instances)),
        f"{queue['slots_used']}/{queue['slots']}",
        str(queue["priority"]),
        format_duration(queue["max_time"], exact=True) if queue["max_time"] else "-",
        "; ".join(filter(None, notes)),
    )


def instance_table(queues: list[Fields]) -> str:
    rows = (
        (
            queue["name"],
            each["host"],
            _state(each),
            f"{each['slots_used']}/{each['slots']}",
            str(each["sequence"]),
            "; ".join(cause["message"] for cause in each["states"]),
        )
        for queue in queues
        for each in queue["instances"]
    )
    return table(("QUEUE", "HOST", "STATE", ">SLOTS", ">SEQUENCE", "NOTE"), rows)


def _state(instance: Fields) -> str:
    return "+".join(cause["code"] for cause in instance["states"]) or "open"


def resource_table(amounts: list[Fields]) -> str:
    def row(amount: Fields) -> list[str]:
        values = amount["value"], amount["used"], amount["used_outside"] or None
        cells = (_value(value, amount["type"]) for value in values)
        return [amount["resource"], amount["level"], amount["place"] or "-", *cells]

    return table(("RESOURCE", "LEVEL", "WHERE", ">VALUE", ">USED", ">OUTSIDE"), map(row, amounts))


def quota_table(quotas: list[Fields]) -> str:
    def row(quota: Fields) -> list[str]:
        scope = ", ".join(f"{key} {name or '(none)'}" for key, name in quota["scope"].items())
        cells = (_value(quota[key], quota["type"]) for key in ("used", "limit"))
        return [quota["quota"], quota["rule"], scope or "all together", quota["resource"], *cells]

    return table(("QUOTA", "RULE", "FOR", "RESOURCE", ">USED", ">LIMIT"), map(row, quotas))


def _value(value: float | str | None, kind: str) -> str:
    if value is None:
        return "-"
    if isinstance(value, str | bool):
        return value if isinstance(value, str) else str(value).lower()
    if kind == "size" and value > 0:
        return format_size(value)
    return format_duration(value) if kind == "time" else f"{round(value, 3):.10g}"
