"""The tables of `rota top`: for each column, what it sorts by and how that is shown."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

from rota.cli.output.jobs import task_counts
from rota.cli.output.tables import percent, shorten
from rota.model.units import format_duration, format_size

Row = dict[str, Any]


class Column(NamedTuple):
    title: str  # one that starts with > is aligned to the right
    value: Callable[[Row], Any]
    form: Callable[[Any], str] = str
    sort: str | None = None  # its name for the cluster, which sorts the jobs


def _field(title: str, key: str, form: Callable[[Any], str] = str) -> Column:
    return Column(title, lambda row: row[key], form, key)


def _use(title: str, key: str, form: Callable[[Any], str] = "{:g}".format) -> Column:
    def shown(pair: tuple[float, float]) -> str:
        return f"{form(pair[0]) if pair[0] else 0}/{form(pair[1])}" if pair[1] else ""

    return Column(title, lambda row: (row[f"{key}_used"], row[key]), shown)


def _bar(part: float) -> str:
    filled = round(20 * min(part, 1))
    return "█" * filled + "·" * (20 - filled)


def _run_time(job: Row) -> float | None:
    is_timed = job["started_at"] and (job["ended_at"] or job["state"] in ("running", "suspended"))
    return (job["ended_at"] or time.time()) - job["started_at"] if is_timed else None


def _note(job: Row) -> str:
    return "; ".join(filter(None, [task_counts(job), job["message"]]))


# By the field of a panorama: the field that names a row, and the columns.
TABLES = {
    "jobs": (
        "id",
        [
            Column(">ID", lambda job: job["id"], sort="id"),
            _field("NAME", "name", lambda name: shorten(name, 24)),
            _field("USER", "user"),
            _field("STATE", "state"),
            _field(">CPUS", "cpus"),
            Column(">TIME", _run_time, format_duration, "time"),
            _field(">CPU", "efficiency", percent),
            _field(">MEMORY", "max_rss", format_size),
            Column("NOTE", _note, sort="reason"),
        ],
    ),
    "hosts": (
        "name",
        [
            _field("HOST", "name"),
            _field("STATE", "state"),
            Column("HELD", lambda host: host["cpus_used"] / (host["cpus"] or 1), _bar),
            _use(">CPUS", "cpus"),
            _field(">BUSY", "cpu_percent", "{:.0f}%".format),
            _use(">MEMORY", "memory", format_size),
            _use(">GPUS", "gpus"),
            _field(">TASKS", "running"),
            _field("NOTE", "reason"),
        ],
    ),
    "queues": (
        "name",
        [
            _field("QUEUE", "name"),
            _field(">PRIORITY", "priority"),
            Column("IN USE", lambda queue: queue["slots_used"] / (queue["slots"] or 1), _bar),
            _use(">SLOTS", "slots"),
            Column(
                "CLOSED ON HOSTS",
                lambda queue: ", ".join(f"{n} {why}" for why, n in queue["closed"].items()),
            ),
        ],
    ),
    "shares": (
        "path",
        [
            _field("PATH", "path"),
            _field(">SHARES", "shares", "{:g}".format),
            _field(">TARGET", "target", percent),
            _field(">HAD", "actual", percent),
            _field("USAGE", "actual", _bar),
            _field(">CPUS NOW", "slots"),
        ],
    ),
}
