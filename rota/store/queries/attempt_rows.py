"""Builds the rows of one job in a listing of attempts."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from sqlite3 import Connection
from typing import Any

from rota.model.cluster.usage import Usage
from rota.model.jobs.attempts import Attempt, StopReason
from rota.model.jobs.ids import Span, merge_spans, subtract_spans
from rota.model.jobs.job import Job, at_max_running
from rota.model.jobs.states import ENDED, QUEUED, State
from rota.model.messages.host_reports import LEASE_EXPIRED, PREEMPTED
from rota.model.units import Moment
from rota.model.views.attempt_listing import AttemptQuery, AttemptRow
from rota.store import row_decoding
from rota.store.queries import steps
from rota.store.queries.job_list import RECORDS_OF_TASKS

_OF_SAME_TASK = "FROM records AS other WHERE job = records.job AND task_index = records.task_index"
_EARLIER = f"(SELECT count(*) {_OF_SAME_TASK} AND attempt < records.attempt)"
_IS_LAST = f"NOT EXISTS (SELECT 1 {_OF_SAME_TASK} AND attempt > records.attempt)"
_COLUMNS = (  # These are fields of an `AttemptRow` too.
    "state", "reason", "task", "attempt", "queue", "cpus", "memory", "gpus", "time_limit",
    "started_at", "ended_at", "suspended_seconds", "exit_code",
)  # fmt: skip
_ENDED_ATTEMPTS = (
    f"SELECT task_index, {_EARLIER}, {_IS_LAST}, host, other_hosts, {', '.join(_COLUMNS)}, "
    f"{', '.join(Usage.__struct_fields__)} {RECORDS_OF_TASKS} AND ended_at >= ? "
    "ORDER BY task_index, attempt"
)
_LAST_ATTEMPTS = f"SELECT task_index, {_EARLIER}, state, reason {RECORDS_OF_TASKS} AND {_IS_LAST}"
_GOES_AGAIN = ("requeued", "asked_again", LEASE_EXPIRED, PREEMPTED)


class AttemptRows:
    def __init__(self, database: Connection, query: AttemptQuery, now: Moment) -> None:
        self._database, self._query, self._now = database, query, now

    def ended(
        self, job: Job, spans: Sequence[Span], first: int, room: int
    ) -> tuple[list[AttemptRow], int | None]:
        """Starts at the index `first`. If there is no room for all, it returns the next index."""
        rows: list[AttemptRow] = []
        if self._query.ended_after is None or not job.progress.attempts:
            return rows, None
        previous = None
        for start, stop in spans:
            which = job.id, max(start, first), stop, self._query.ended_after
            for index, *record in self._database.execute(_ENDED_ATTEMPTS, which):
                if room <= 0 and index != previous:
                    return rows, index
                previous, row = index, _of_record(job.tasks[index], *record)
                if self._query.superseded or not row.is_superseded:
                    if self._query.steps and row.attempt is not None:
                        key = job.id, index, row.attempt
                        row.steps = steps.of_attempt(self._database, key, ())
                    rows.append(row)
                    room -= 1 + len(row.steps)
        return rows, None

    def running(self, job: Job, spans: Sequence[Span]) -> Iterator[AttemptRow]:
        counts = job.tasks.counts
        if counts[State.RUNNING] or counts[State.SUSPENDED]:
            attempts = map(row_decoding.decode_attempt, self._running_attempts[job.id])
            for attempt in sorted(attempts, key=lambda each: each.index):
                if not any(subtract_spans([(attempt.index, attempt.index + 1)], spans)):
                    yield self._of_running(job, attempt)

    @cached_property
    def _running_attempts(self) -> dict[int, list[bytes]]:
        """Their table has no index on jobs, so it is read only once."""
        by_job = defaultdict(list)
        query = "SELECT job, body FROM attempts WHERE started_at IS NOT NULL"
        for job, body in self._database.execute(query):
            by_job[job].append(body)
        return by_job

    def _of_running(self, job: Job, attempt: Attempt) -> AttemptRow:
        total, paused_at = attempt.total, attempt.paused_at
        row = AttemptRow(
            state=job.tasks[attempt.index].label,
            task=job.spec.task_id(attempt.index),
            attempt=attempt.id,
            queue=attempt.grants[0].queue,
            hosts=attempt.hosts,
            cpus=total.cpus,
            memory=total.memory,
            gpus=total.gpus,
            time_limit=attempt.request.time_limit,
            started_at=attempt.started_at,
            suspended_seconds=attempt.paused_for + (self._now - paused_at if paused_at else 0.0),
            grants=attempt.grants if self._query.detailed else (),
        )
        if attempt.stop_reason is not StopReason.NONE:
            row.stop_reason = attempt.stop_reason.name.lower()
        if job.progress.attempts:
            which = job.id, attempt.index, attempt.index + 1
            count = self._database.execute(f"SELECT count(*) {RECORDS_OF_TASKS}", which)
            (row.restarts,) = count.fetchone()
        if self._query.steps and attempt.steps_started:
            key = job.id, attempt.index, attempt.id
            row.steps = steps.of_attempt(self._database, key, attempt.steps)
        return row

    def without_attempt(self, job: Job, spans: Sequence[Span]) -> Iterator[AttemptRow]:
        """Yields the tasks that wait, and those that were cancelled while they waited."""
        listed = {*QUEUED, State.AHEAD}
        if self._query.ended_after is not None:
            listed.add(State.CANCELLED)
        groups: dict[tuple[State, int, str | None], list[Span]] = defaultdict(list)
        for start, stop, state in (run for span in spans for run in job.tasks.runs(*span)):
            if state not in listed:
                continue
            state, tried = State.PENDING if state is State.AHEAD else state, []
            which = job.id, start, stop
            records = self._database.execute(_LAST_ATTEMPTS, which) if job.progress.attempts else ()
            for index, earlier, outcome, reason in records:
                tried.append(span := (index, index + 1))
                if not _has_ended_task(state, outcome, reason):
                    groups[state, earlier + 1, reason if state is State.ERROR else None] += [span]
            groups[state, 0, None] += subtract_spans([(start, stop)], merge_spans(tried))

        ids = job.spec.task_ids
        for (state, restarts, reason), members in groups.items():
            if members:
                row = AttemptRow(state.label, reason or self._reason(job, state), restarts=restarts)
                row.ended_at = job.progress.ended_at
                if ids is not None:
                    parts = (
                        part for span in merge_spans(members) for part in ids.part(span).ranges
                    )
                    row.tasks = [(part[0], part[-1], part.step) for part in parts]
                yield row

    def _reason(self, job: Job, state: State) -> str | None:
        """Returns None for a task that waits for room."""
        if state is State.PENDING:
            return "max_running" if at_max_running(job.spec, job.tasks.counts) else None
        if state is State.WAITING:
            return "start_time" if (job.spec.start_at or 0) > self._now else "dependency"
        if state is State.CANCELLED and job.progress.cancel_cause is not None:
            return job.progress.cancel_cause.code
        return state.label


def _has_ended_task(state: State, outcome: str, reason: str | None) -> bool:
    """Says whether a task in this state owes it to its last attempt, which had this outcome."""
    if state is State.CANCELLED:
        return outcome == state.label and reason not in _GOES_AGAIN
    return state in ENDED


def _of_record(
    state: State, earlier: int, is_last: int, host: str, other_hosts: str | None, *values: Any
) -> AttemptRow:
    row = AttemptRow(**dict(zip(_COLUMNS, values, strict=False)), restarts=earlier)
    row.hosts = [host, *other_hosts.split(",")] if other_hosts else [host]
    row.usage = Usage(*values[len(_COLUMNS) :])
    row.is_superseded = not (is_last and _has_ended_task(state, row.state, row.reason))
    if not row.is_superseded:  # An attempt in error gets its outcome when its outputs arrive.
        row.state = state.label
    return row
