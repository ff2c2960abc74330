"""Combines what the store and the scheduler know into the answer of `rota why`."""

from msgspec.structs import asdict

from rota.model.jobs.job import Cause
from rota.model.units import format_moment, plural
from rota.model.views.explanations import Why
from rota.model.views.listings import JobView
from rota.protocol import replies


def why_reply(
    job: JobView, waiting: Why | None, start_at: float | None, warning: str | None
) -> replies.Why:
    """`waiting` is the scheduler's answer, if some of the job's tasks wait for room."""
    why = waiting or Why()
    if job.state == "running":
        since = format_moment(job.started_at or job.submitted_at)
        what = plural(job.tasks["running"], "task") + " running" if job.tasks else "it has run"
        why.reasons.insert(0, Cause("running", f"{what} on {', '.join(job.hosts)} since {since}"))
    elif job.state == "succeeded":
        ended = format_moment(job.ended_at or job.submitted_at)
        why.reasons = [Cause("succeeded", f"it ended with status 0 at {ended}")]
    elif job.reason is not None and (waiting is None or job.state != "pending"):
        why.reasons.insert(0, Cause(job.reason, job.message or ""))
    if warning is not None:
        if job.state == "succeeded":
            warning += ", so it may have stopped before its work was done"
        why.reasons.append(Cause("warned", warning))
    if job.reason == "start_time":
        why.expected_start = start_at
    return replies.Why(id=job.id, state=job.state, **asdict(why))
