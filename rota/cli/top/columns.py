"""Defines the columns of the tables in `rota top`, with the value and the format of each."""

from collections.abc import Callable
from typing import Any, NamedTuple

from rota.cli.output.jobs import job_note
from rota.cli.output.tables import percent, shorten
from rota.client.record import Fields, run_seconds
from rota.model.units import format_duration, format_size


class Column(NamedTuple):
    title: str  # A title that starts with > aligns the column to the right.
    value: Callable[[Fields], Any]
    form: Callable[[Any], str] = str
    sort: str | None = None  # the sort key to send, since the cluster sorts the jobs

    def text(self, row: Fields) -> str:
        return "" if (value := self.value(row)) is None else self.form(value)


def _field(title: str, key: str, form: Callable[[Any], str] = str) -> Column:
    return Column(title, lambda row: row[key], form, key)


def _used_of_total(title: str, key: str, form: Callable[[Any], str] = "{:g}".format) -> Column:
    def shown(pair: tuple[float, float]) -> str:
        return f"{form(pair[0]) if pair[0] else 0}/{form(pair[1])}" if pair[1] else ""

    return Column(title, lambda row: (row[f"{key}_used"], row[key]), shown)


def _bar(part: float) -> str:
    filled = round(20 * min(part, 1))
    return "█" * filled + "·" * (20 - filled)


def _closed_hosts(queue: Fields) -> str:
    return ", ".join(f"{count} {why}" for why, count in queue["closed"].items())


# For each part of the dashboard: the field that identifies a row, and the columns.
TABLES = {
    "jobs": (
        "id",
        [
            Column(">ID", lambda job: job["id"], sort="id"),
            _field("NAME", "name", lambda name: shorten(name, 24)),
            _field("USER", "user"),
            _field("STATE", "state"),
            _field(">CPUS", "cpus"),
            Column(">TIME", run_seconds, format_duration, "time"),
            _field(">CPU", "efficiency", percent),
            _field(">MEMORY", "max_rss", format_size),
            Column("NOTE", job_note, sort="reason"),
        ],
    ),
    "hosts": (
        "name",
        [
            _field("HOST", "name"),
            _field("STATE", "state"),
            Column("HELD", lambda host: host["cpus_used"] / (host["cpus"] or 1), _bar),
            _used_of_total(">CPUS", "cpus"),
            _field(">BUSY", "cpu_percent", "{:.0f}%".format),
            _used_of_total(">MEMORY", "memory", format_size),
            _used_of_total(">GPUS", "gpus"),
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
            _used_of_total(">SLOTS", "slots"),
            Column("CLOSED ON HOSTS", _closed_hosts),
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
