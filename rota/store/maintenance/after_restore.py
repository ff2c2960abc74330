"""Makes the store from a backup safe to continue from.

The cluster went on after the backup was made. It gave out ids, and ran tasks that the backup has
as queued or running.
"""

import sqlite3
from contextlib import closing, suppress
from typing import NamedTuple

from msgspec.structs import replace

from rota.model.audit import audit_record
from rota.model.jobs.job import Cause
from rota.model.jobs.states import State
from rota.model.messages.host_reports import RESTORED
from rota.model.messages.store_changes import Changes, Snapshot
from rota.model.units import Moment, format_moment
from rota.protocol.cluster_folder import this_user
from rota.store import event_log, row_encoding, schema
from rota.store.errors import StoreError, translate_errors
from rota.store.reader import read_transaction
from rota.store.writer import Store

# One array from `sbatch` can use up four million job ids.
_IDS_SKIPPED = {"last_job": 10_000_000, "last_reservation": 10_000}
_EVENTS_SKIPPED = 10**10


class RestoreSummary(NamedTuple):
    held: list[int]  # job ids
    running: list[int]  # job ids
    last_ids: dict[str, int]  # New jobs and reservations get the ids after these.


def used_ids(store: str, earlier_restore: dict[str, int]) -> dict[str, int]:
    """Returns the last ids that the store gave out.

    If it cannot be read, they are estimated from the ids that an earlier restore began with.
    """
    with suppress(StoreError, sqlite3.Error), read_transaction(store) as database:
        meta = dict(database.execute("SELECT key, value FROM meta"))
        return {key: meta.get(key, 0) for key in _IDS_SKIPPED}
    return {key: last + _IDS_SKIPPED[key] for key, last in earlier_restore.items()}


def make_safe(
    path: str, made_at: Moment, now: Moment, *, used: dict[str, int], old_head: str | None
) -> RestoreSummary:
    """`used` has the last ids of the store that is being replaced, as far as they are known."""
    with closing(Store(path)) as store:
        snapshot, changes = store.load(), Changes()
        _hold_queued_tasks(snapshot, changes, made_at)
        _mark_running_as_unknown(snapshot, changes, old_head)
        store.commit(changes, {}, now)

    snapshot.last_job = max(snapshot.last_job, snapshot.settings.scheduler.first_job_id - 1)
    last = {
        key: max(getattr(snapshot, key) + skipped, used.get(key, 0))
        for key, skipped in _IDS_SKIPPED.items()
    }
    # Users never see attempt ids, and no cluster starts a task each microsecond. So these ids are
    # new even if one backup is restored twice.
    last_attempt = max(snapshot.last_attempt + 10**9, int(now * 1e6))
    with translate_errors(path), closing(schema.connect(path, writable=True)) as database:
        for key, value in (last | {"last_attempt": last_attempt}).items():
            row_encoding.raise_counter(database, key, value)
        event_log.skip(database, _EVENTS_SKIPPED)
        held = {str(job.id): job.spec.user for job in changes.jobs.values()}
        record = audit_record(now, this_user(), "restore", {"backup_made_at": made_at}, held)
        event_log.write(database, Changes(audit=[record]))
        database.execute("DELETE FROM unsent_messages")  # They have probably been sent.
        # Only the main file is moved into place, and closing would hide a failed checkpoint.
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    running = sorted({attempt.job for attempt in snapshot.attempts})
    return RestoreSummary(sorted(changes.jobs), running, last)


def _hold_queued_tasks(snapshot: Snapshot, changes: Changes, made_at: Moment) -> None:
    doubt = f"it is from a backup of {format_moment(made_at)}, and may have run since"
    cause = Cause(RESTORED, f"{doubt}; release it to run it")
    for job in snapshot.jobs:
        for span in job.tasks.spans(job.all_tasks, {State.PENDING, State.WAITING}):
            job.tasks.move(*span, State.HELD)
            job.progress.cause = cause
            changes.jobs[job.id] = job


def _mark_running_as_unknown(snapshot: Snapshot, changes: Changes, old_head: str | None) -> None:
    """If a host does not know of an attempt, that no longer proves that it never started."""
    for attempt in snapshot.attempts:
        attempt.held = True
        changes.attempts[attempt.id] = attempt
    for host in snapshot.hosts:
        changes.hosts[host.name] = replace(host, incarnation=RESTORED)

    holders = [each.grants for each in snapshot.attempts]
    holders += [each.grants for each in snapshot.reservations]
    if old_head is not None and all(each.host != old_head for grants in holders for each in grants):
        changes.hosts[old_head] = None  # Otherwise it would be listed as down for ever.
