"""Requeues the jobs that were cancelled only because a job that they depend on had failed."""

from collections import deque

from rota.model.jobs.ids import subtract_spans
from rota.model.jobs.job import Job
from rota.model.jobs.states import State
from rota.model.units import Moment
from rota.state.tables import Tables


def requeue_dependants(tables: Tables, requeued: list[Job], now: Moment) -> list[int]:
    """Follows the dependencies down from these jobs, and returns the jobs that wait again."""
    if not requeued:
        return []
    cancelled_for = tables.jobs.cancelled_for_dependencies()
    ahead, returned = deque(job.id for job in requeued), set()
    while ahead:
        for job_id in sorted(cancelled_for.get(ahead.popleft(), ())):
            if _requeue(tables, tables.jobs[job_id], now):
                returned.add(job_id)
                ahead.append(job_id)
    return sorted(returned)


def _requeue(tables: Tables, job: Job, now: Moment) -> bool:
    """Tasks that still depend on a failed job are cancelled again at once."""
    spec, progress = job.spec, job.progress
    reservation = spec.request.reservation
    is_interactive = spec.kinds is not None and spec.kinds.terminal is not None
    if is_interactive or (reservation is not None and reservation not in tables.reservations):
        return False

    before = job.tasks.counts[State.CANCELLED]
    cancelled = job.tasks.spans(job.all_tasks, {State.CANCELLED})
    for span in subtract_spans(cancelled, progress.cancelled_on_request):
        tables.jobs.move(job, span, State.WAITING, now)
        for start, stop in progress.cancelled_while_held:
            start, stop = max(start, span[0]), min(stop, span[1])
            if start < stop:
                tables.jobs.move_all(job, (start, stop), {State.WAITING}, State.HELD, now)
    progress.cancelled_while_held = ()
    tables.dependencies.watch(job, now)
    return job.tasks.counts[State.CANCELLED] < before
