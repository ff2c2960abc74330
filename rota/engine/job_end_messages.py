"""Finds the jobs with `--notify` that end in a commit, and writes a message for each target."""

from collections import Counter
from collections.abc import Iterator, Set
from uuid import uuid4

from rota.engine.mail_text import mail_line, one_line
from rota.model.jobs.job import Job, Target
from rota.model.jobs.states import ENDED, State, all_ended_or_in_error
from rota.model.mail_addresses import names_a_mailbox
from rota.model.messages.outgoing import JobEnd, Mail, OutgoingMessage, WebhookPost
from rota.model.messages.store_changes import Changes, TaskTransition
from rota.model.units import Moment, format_duration, format_moment

_ENDED_OR_IN_ERROR = ENDED | {State.ERROR}
_LONGEST_NAME = 200


def job_end_messages(changes: Changes, cluster: str, now: Moment) -> Iterator[OutgoingMessage]:
    for job in _just_ended(changes):
        for target in dict.fromkeys(job.spec.notify):
            end = _describe(job, cluster)
            if names_a_mailbox(target):
                yield Mail(now, headline(end), (target,), _mail_text(end), Target(job.id))
            else:
                yield WebhookPost(now, target, end)


def headline(end: JobEnd) -> str:
    name = one_line(end.name[:_LONGEST_NAME])
    outcomes = {"error": "is in error, and needs its owner", "cancelled": "was cancelled"}
    return f"Job {end.id} ({name}) {outcomes.get(end.state, end.state)}"


def facts(end: JobEnd) -> dict[str, str]:
    """Returns what a person is told besides the headline."""
    found = {
        "User": end.user,
        "Cluster": end.cluster,
        "Tasks": end.tasks and ", ".join(f"{n:,} {state}" for state, n in end.tasks.items() if n),
        "Exit Status": end.exit_code,
        "Reason": None if end.reason == "exit_code" else end.reason,
    }
    if end.started_at is not None and end.ended_at is not None:
        found["Elapsed"] = format_duration(max(end.ended_at - end.started_at, 0))
    return {key: str(value) for key, value in found.items() if value not in (None, "")}


def _just_ended(changes: Changes) -> Iterator[Job]:
    """Yields the jobs that have ended now, or that cannot go on now because of tasks in error.

    Only the commit's net effect counts. So a cancelled job that is requeued, and cancelled again at
    once by its dependency, has not ended a second time.
    """
    gained: Counter[int] = Counter()
    for move in changes.task_transitions:
        job = changes.jobs[move.job]
        if job.spec.notify and all_ended_or_in_error(job.tasks.counts):
            gained[job.id] += _tasks_added_to(ENDED if job.ended else _ENDED_OR_IN_ERROR, move)
    return (changes.jobs[job_id] for job_id, count in gained.items() if count > 0)


def _tasks_added_to(states: Set[State], move: TaskTransition) -> int:
    start, stop = move.span
    return ((move.after in states) - (move.before in states)) * (stop - start)


def _describe(job: Job, cluster: str) -> JobEnd:
    spec, progress, is_array = job.spec, job.progress, job.spec.array is not None
    counts = {state.label: job.tasks.counts[state] for state in (*sorted(ENDED), State.ERROR)}
    return JobEnd(
        message_id=str(uuid4()),
        cluster=cluster,
        id=str(job.id),
        name=spec.name,
        user=spec.user,
        project=spec.project,
        state=job.state.label,
        exit_code=None if is_array else progress.exit_code,
        reason=None if is_array or progress.cause is None else progress.cause.code,
        tasks=counts if is_array else None,
        submitted_at=progress.submitted_at,
        started_at=progress.started_at,
        ended_at=progress.ended_at,
    )


def _mail_text(end: JobEnd) -> str:
    fields = facts(end)
    if end.ended_at is not None:
        fields["End Time"] = format_moment(end.ended_at)
    fields["Message Id"] = end.message_id
    return f"{headline(end)}\n" + "".join(mail_line(*field) for field in fields.items())
