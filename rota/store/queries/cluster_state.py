"""Reads the stored state of the cluster as a whole: settings, queue flags, clock and idle time."""

from sqlite3 import Connection

from msgspec import msgpack

from rota.model.clock_changes import Clock
from rota.model.cluster.hosts import HostInfo
from rota.model.cluster.queue_flags import QueueFlag
from rota.model.settings.site import Settings
from rota.model.units import Moment


def settings(database: Connection) -> Settings:
    row = database.execute("SELECT value FROM meta WHERE key = 'settings'").fetchone()
    return Settings() if row is None else msgpack.decode(row[0], type=Settings)


def hosts(database: Connection) -> list[HostInfo]:
    rows = database.execute("SELECT body FROM hosts ORDER BY rowid")
    return [msgpack.decode(body, type=HostInfo) for (body,) in rows]


def queue_flags(database: Connection) -> list[QueueFlag]:
    row = database.execute("SELECT value FROM meta WHERE key = 'marks'").fetchone()
    return [] if row is None else msgpack.decode(row[0], type=list[QueueFlag])


def clock(database: Connection) -> Clock:
    row = database.execute("SELECT value FROM meta WHERE key = 'clock'").fetchone()
    return Clock() if row is None else msgpack.decode(row[0], type=Clock)


def idle_since(database: Connection) -> Moment | None:
    """Returns when the last task ended, or None if there is an unfinished job or a reservation."""
    (is_busy, last_end) = database.execute(
        "SELECT EXISTS (SELECT 1 FROM jobs WHERE NOT ended) "
        "OR EXISTS (SELECT 1 FROM reservations), "
        "(SELECT ended_at FROM records ORDER BY number DESC LIMIT 1)"
    ).fetchone()
    return None if is_busy else last_end or 0.0
