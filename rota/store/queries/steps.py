"""Lists the steps of an attempt, both those that have ended and those that are running."""

from collections.abc import Iterable
from sqlite3 import Connection

from msgspec import msgpack

from rota.model.jobs.steps import Step, StepRecord
from rota.model.views.job_details import StepView
from rota.store.queries import job_list, running_attempts

_MOST_SHOWN = 100
_decode = msgpack.Decoder(StepRecord).decode


def of_latest_attempt(database: Connection, job: int, index: int) -> list[StepView]:
    span = index, index + 1
    attempt, _ = job_list.latest_attempt(database, job, span)
    running = [s for each in running_attempts.of_tasks(database, job, span) for s in each.steps]
    return of_attempt(database, (job, index, attempt), running, _MOST_SHOWN)


def of_attempt(
    database: Connection, key: tuple[int, int, int], running: Iterable[Step], most_ended: int = -1
) -> list[StepView]:
    """`key` has the job, the index of the task, and the attempt."""
    rows = database.execute(
        "SELECT body FROM steps WHERE job = ? AND task_index = ? AND attempt = ? "
        "ORDER BY number DESC LIMIT ?",
        (*key, most_ended),
    )
    views = [*(_ended(_decode(body)) for (body,) in rows), *map(_running, running)]
    return sorted(views, key=lambda view: view.number)


def _running(step: Step) -> StepView:
    hosts, ranks = [part.host for part in step.parts], sum(part.ranks for part in step.parts)
    cpus = ranks * step.rank_cpus
    return StepView(step.number, step.name, "running", hosts, ranks, cpus, step.started_at)


def _ended(record: StepRecord) -> StepView:
    view, end = _running(record.step), record.end
    view.state, view.ended_at = end.state, record.ended_at
    view.exit_code, view.signal = end.exit_code, end.signal
    if (usage := end.usage) is not None:
        view.user_cpu, view.system_cpu = usage.user_cpu, usage.system_cpu
        view.max_rss = usage.max_rss
    return view
