"""Finds the jobs that a selection names, and builds their rows for `rota jobs`."""

import math
from collections.abc import Hashable, Iterator, Sequence
from itertools import starmap
from sqlite3 import Connection

from msgspec import Struct

from rota.model.cluster.usage import Usage
from rota.model.errors import NotFound
from rota.model.jobs.ids import Span
from rota.model.jobs.job import Cause, DependencyKind, JobSpec, Progress, Target, at_max_running
from rota.model.jobs.states import ENDED, LABELS, QUEUED, State, overall_state, states_with_labels
from rota.model.jobs.task_state_map import TaskStateMap
from rota.model.messages.host_reports import MISSED_DEFERRAL, RESTORED
from rota.model.units import Moment, format_moment, plural
from rota.model.views.listings import (
    JobView,
    Listing,
    Lookalike,
    Selection,
    Unsampled,
    WaitingRequest,
)
from rota.model.wildcards import matches_pattern
from rota.store import row_decoding
from rota.store.queries import running_attempts
from rota.store.queries.lookalikes import group_key

_RUNS = (  # the runs of equal states that overlap a span, with indexes counted from its start
    "SELECT max(start - :start, 0), state FROM runs WHERE job = :job AND start < :stop "
    "AND start >= (SELECT max(start) FROM runs WHERE job = :job AND start <= :start)"
)
# This takes a job and the two ends of a span as its parameters.
RECORDS_OF_TASKS = "FROM records WHERE job = ? AND task_index >= ? AND task_index < ?"
_UNSUCCESSFUL = (State.FAILED, State.CANCELLED, State.ERROR)
_MOST_NAMED = 5
_HELD = Cause("held", "held until it is released")
_LATE = Cause(
    MISSED_DEFERRAL, "the time that it was deferred to has passed; release it to run it late"
)


class FoundJob(Struct, frozen=True, gc=False):
    """A job, or some of its tasks. `progress` and `counts` cover just those tasks."""

    target: Target
    spec: JobSpec
    progress: Progress
    counts: Sequence[int]
    capped: bool  # The array runs as many tasks as its `max_running` allows.

    @property
    def grown_spec(self) -> JobSpec:
        """Returns the spec with the larger request of one task, or of the next to start of many."""
        start, stop = self.spec.span(self.target)
        growth = self.progress.growth_of(start) if stop - start == 1 else self.progress.next_growth
        return self.spec.with_growth(growth)


def find(database: Connection, selection: Selection) -> Iterator[FoundJob]:
    states = states_with_labels(selection.states)
    for found in _candidates(database, selection, ended_too=not states.isdisjoint(ENDED)):
        user, name = found.spec.user, found.spec.name
        if selection.users and user not in selection.users:
            continue
        if selection.names and not any(matches_pattern(each, name) for each in selection.names):
            continue
        if selection.projects and found.spec.project not in selection.projects:
            continue
        if selection.with_gpus and not found.spec.request.resources.gpu_count:
            continue
        if (found.progress.ended_at or math.inf) <= selection.ended_after:
            continue
        if not states or any(found.counts[state] for state in states):
            yield found


def find_one(database: Connection, target: Target) -> FoundJob:
    row = database.execute(f"{row_decoding.SELECT_JOBS} WHERE id = ?", (target.job,)).fetchone()
    if row is None:
        raise NotFound(f"there is no job {target.job}")
    return _whole(*row) if target.tasks is None else _part(database, _whole(*row), target)


def select(database: Connection, selection: Selection) -> list[Target]:
    return [found.target for found in find(database, selection)]


def list_jobs(
    database: Connection, selection: Selection, now: Moment, grouped: bool = False
) -> Listing:
    listing = Listing([], {}, [])
    grouped = grouped and selection.targets is None
    groups: dict[Hashable, list[Lookalike]] = {}
    for found in find(database, selection):
        key = group_key(found.spec, found.progress, found.counts) if grouped else None
        if (group := groups.get(key)) is not None:
            group.append((found.target.job, found.spec.name, found.progress.submitted_at))
            continue
        _set_array_cause(database, found)
        view, position = _describe(found, now), len(listing.jobs)
        if key is not None:
            view.lookalikes = groups[key] = []
        if view.state == "pending" and view.reason is None:
            listing.unexplained.setdefault(WaitingRequest.of(found.grown_spec), []).append(position)
        if found.counts[State.RUNNING] or found.counts[State.SUSPENDED]:
            span = found.spec.span(found.target)
            listing.unsampled.append(Unsampled(position, found.target.job, span, found.progress))
        listing.jobs.append(view)
    return listing


def _candidates(database: Connection, selection: Selection, ended_too: bool) -> Iterator[FoundJob]:
    if selection.targets is not None:
        return (find_one(database, target) for target in selection.targets)
    condition = "" if ended_too or selection.ended_too else "WHERE NOT ended"
    return starmap(_whole, database.execute(f"{row_decoding.SELECT_JOBS} {condition} ORDER BY id"))


def _whole(job: int, encoded_spec: bytes, progress: bytes, encoded_counts: bytes) -> FoundJob:
    spec = row_decoding.decode_spec(encoded_spec)
    counts = row_decoding.decode_counts(encoded_counts)
    capped = at_max_running(spec, counts)
    return FoundJob(Target(job), spec, row_decoding.decode_progress(progress), counts, capped)


def _part(database: Connection, job: FoundJob, target: Target) -> FoundJob:
    span = start, stop = job.spec.span(target)
    which = {"job": target.job, "start": start, "stop": stop}
    runs = database.execute(f"{_RUNS} ORDER BY start", which)
    counts = TaskStateMap.of(stop - start, runs).counts
    progress = _progress_of(database, job, span, overall_state(counts))
    return FoundJob(target, job.spec, progress, counts, job.capped)


def _progress_of(database: Connection, job: FoundJob, span: Span, state: State) -> Progress:
    """Sums up some tasks from their records, as the scheduler does for the whole job."""
    records, which = RECORDS_OF_TASKS, (job.target.job, *span)
    progress = Progress(job.progress.submitted_at, cancel_cause=job.progress.cancel_cause)
    progress.suspend_cause, progress.granted = job.progress.suspend_cause, job.progress.granted
    progress.was_warned = job.progress.was_warned
    progress.grown, progress.next_growth = job.progress.grown, job.progress.next_growth
    progress.cause = job.progress.cause if state is State.HELD else None
    summary = database.execute(
        "SELECT count(*), min(started_at), max(ended_at), "
        f"total({row_decoding.RUN_SECONDS} * cpus), {row_decoding.USAGE_SUMS} {records}",
        which,
    ).fetchone()
    progress.attempts, progress.started_at, last_end, progress.slot_seconds = summary[:4]
    progress.usage = Usage(*summary[4:])
    hosts = [host for (host,) in database.execute(f"SELECT DISTINCT host {records}", which)]
    latest = f"SELECT gpus, {row_decoding.HOST_COUNT} {records} ORDER BY attempt DESC LIMIT 1"
    gpus, host_count = database.execute(latest, which).fetchone() or (0, 1)

    for attempt in running_attempts.of_tasks(database, job.target.job, span):
        gpus, host_count = attempt.total.gpus, len(attempt.grants)
        starts = (attempt.started_at, progress.started_at)
        progress.started_at = min(moment for moment in starts if moment is not None)
        hosts += (grant.host for grant in attempt.grants)
    progress.hosts = tuple(dict.fromkeys(hosts))
    progress.granted_gpus = round(gpus / host_count, 3)
    progress.spread_gpus = gpus if host_count > 1 else 0

    if state in ENDED:
        progress.ended_at = last_end or job.progress.ended_at
    return progress


def _set_array_cause(database: Connection, found: FoundJob) -> None:
    """Gives an unsuccessful array the cause of its first task that is in the array's state."""
    state, progress = overall_state(found.counts), found.progress
    if found.spec.array is None or state not in _UNSUCCESSFUL:
        return
    start, stop = found.spec.span(found.target)
    which = {"job": found.target.job, "start": start, "stop": stop, "state": state}
    index = database.execute(f"{_RUNS} AND state = :state ORDER BY start", which).fetchone()[0]
    latest = database.execute(
        "SELECT state, exit_code, reason, message, task FROM records "
        "WHERE job = ? AND task_index = ? ORDER BY attempt DESC",
        (found.target.job, start + index),
    ).fetchone()

    if latest is None or latest[0] != state.label or latest[2] in ("requeued", "preempted"):
        progress.exit_code, progress.cause = None, progress.cancel_cause
    else:
        _, progress.exit_code, code, message, task = latest
        is_one_of_many = stop - start > 1 and state is not State.CANCELLED
        prefix = f"task {found.target.job}.{task}: " if is_one_of_many else ""
        progress.cause = Cause(code, prefix + message)


def started_tasks(database: Connection, target: Target) -> list[int]:
    """Returns the ids of an array's tasks that have had an attempt."""
    spec = find_one(database, target).spec
    span = spec.span(target)
    query = f"SELECT task_index {RECORDS_OF_TASKS}"
    indexes = {index for (index,) in database.execute(query, (target.job, *span))}
    indexes.update(each.index for each in running_attempts.of_tasks(database, target.job, span))
    ids = spec.task_ids
    return [] if ids is None else [ids[index] for index in sorted(indexes)]


def latest_attempt(database: Connection, job: int, span: Span) -> tuple[int, str | None]:
    """Returns the id and the host of the latest attempt of these tasks, or 0 and None."""
    query = f"SELECT attempt, host {RECORDS_OF_TASKS} ORDER BY attempt DESC LIMIT 1"
    attempts: list[tuple[int, str | None]] = database.execute(query, (job, *span)).fetchall()
    attempts += ((each.id, each.host) for each in running_attempts.of_tasks(database, job, span))
    return max(attempts, default=(0, None))


def _describe(found: FoundJob, now: Moment) -> JobView:
    target, spec, progress, counts = found.target, found.spec, found.progress, found.counts
    if progress.grown and sum(counts) == 1:
        spec = found.grown_spec
    state = overall_state(counts)
    cause = _cause(found, state, now)
    resources = spec.request.resources
    granted = None if state in QUEUED else progress.granted
    queue, cpus = granted or (spec.request.queue, spec.request.cpus)
    has_granted_fraction = resources.gpu_memory and not resources.gpus and state not in QUEUED
    exit_code = progress.exit_code if state in _UNSUCCESSFUL else None
    gpus = progress.granted_gpus if has_granted_fraction else resources.gpus
    spread_gpus = 0 if state in QUEUED else progress.spread_gpus
    view = JobView(
        id=str(target),
        name=spec.name,
        user=spec.user,
        project=spec.project,
        queue=queue,
        state=state.label,
        reason=cause.code if cause else None,
        message=cause.message if cause else None,
        exit_code=0 if state is State.SUCCEEDED else exit_code,
        priority=spec.priority,
        cpus=cpus,
        memory=resources.memory or None,
        gpus=gpus,
        total_gpus=round(spread_gpus or gpus * spec.request.host_count, 3),
        gpu_memory=resources.gpu_memory or None,
        time_limit=spec.request.time_limit,
        hosts=list(progress.hosts),
        attempts=progress.attempts + counts[State.RUNNING] + counts[State.SUSPENDED],
        submitted_at=progress.submitted_at,
        started_at=progress.started_at,
        ended_at=progress.ended_at,
        cpu_seconds=None,
        max_rss=None,
        efficiency=None,
    )
    if progress.attempts and progress.usage is not None:
        view.set_usage(progress.usage, progress.slot_seconds)
    ids = spec.task_ids
    if ids is not None and (target.tasks is None or target.tasks[0] != target.tasks[1]):
        view.array = spec.array if target.tasks is None else str(ids.part(spec.span(target)))
        view.tasks = dict.fromkeys(LABELS, 0)
        for each in State:
            view.tasks[each.label] += counts[each]
    return view


def _cause(found: FoundJob, state: State, now: Moment) -> Cause | None:
    spec = found.spec
    match state:
        case State.HELD:
            cause = found.progress.cause
            if cause is not None and cause.code in (MISSED_DEFERRAL, RESTORED):
                return cause
            deferral = spec.kinds.deferral if spec.kinds else None
            return _LATE if deferral is not None and deferral.is_waived else _HELD
        case State.PENDING if found.capped:
            cap = plural(spec.max_running or 0, "task")
            return Cause("max_running", f"the array may run only {cap} at once")
        case State.WAITING if spec.start_at is not None and spec.start_at > now:
            return Cause("start_time", f"waits until {format_moment(spec.start_at)}")
        case State.WAITING:
            return Cause("dependency", _awaited(spec))
        case State.SUSPENDED:
            return found.progress.suspend_cause
        case State.FAILED | State.CANCELLED | State.ERROR:
            return found.progress.cause
    return None


def _awaited(spec: JobSpec) -> str:
    wording = {
        DependencyKind.SUCCESS: "{} to succeed",
        DependencyKind.ANY: "{} to end",
        DependencyKind.FAILURE: "{} to fail",
        DependencyKind.START: "{} to start",
        DependencyKind.EACH: "{}, task by task",
        DependencyKind.EACH_END: "{} to end, task by task",
    }
    named = [wording[each.kind].format(each.target) for each in spec.dependencies[:_MOST_NAMED]]
    if len(spec.dependencies) > _MOST_NAMED:
        named.append(f"{len(spec.dependencies) - _MOST_NAMED} more")
    parts = [f"job {' and '.join(named)}"] if named else []
    if spec.one_at_a_time:
        parts.append("its owner's earlier jobs of the same name")
    return f"waits for {', and for '.join(parts) or 'its start time'}"
