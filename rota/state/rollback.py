"""Rolls back new jobs and reservations that could not be written to the store.

No answer or host order about them has left the scheduler yet, so they can be removed completely.
"""

from collections.abc import Collection

from rota.model.jobs.states import QUEUED
from rota.model.messages.host_orders import Start
from rota.model.units import Moment
from rota.state.attempts import completion
from rota.state.tables import Tables


def retract_jobs(tables: Tables, ids: Collection[int], now: Moment) -> None:
    changes = tables.outbox.changes
    for job_id in sorted(ids, reverse=True):
        job = tables.jobs[job_id]
        for attempt in reversed(tables.attempts.of_job(job)):
            completion.take_back(tables, attempt, now)
        tables.jobs.withdraw(job, job.all_tasks, QUEUED, completion.CANCELLED, now)
    tables.dependencies.propagate(now)
    for orders in changes.orders.values():
        orders[:] = [each for each in orders if not (isinstance(each, Start) and each.job in ids)]
    changes.task_transitions = [move for move in changes.task_transitions if move.job not in ids]
    changes.decisions = [each for each in changes.decisions if each.job not in ids]
    for job_id in ids:
        tables.jobs.erase(job_id)
