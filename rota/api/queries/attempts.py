"""Completes a page of attempts with what only the scheduler knows: reasons, samples and order."""

import time

from rota.api.actor_interfaces import SchedulerInterface
from rota.api.queries.store_reader import StoreReader
from rota.model.views.attempt_listing import AttemptPage, AttemptQuery
from rota.store.queries import attempt_listing


async def page(
    query: AttemptQuery, store: StoreReader, scheduler: SchedulerInterface, *, is_ranked: bool
) -> AttemptPage:
    found, unexplained = await store.read(attempt_listing.page, query, time.time())
    running = {
        row.attempt: (job.id, row)
        for job in found.jobs
        for row in job.rows
        if row.attempt is not None and row.ended_at is None
    }

    # The scheduler is always asked, so that a cluster without one never looks idle.
    jobs = list({job for job, _ in running.values()})
    causes, samples = await scheduler.explain(list(unexplained), jobs)
    for cause, positions in zip(causes, unexplained.values(), strict=True):
        for position in positions:
            for row in found.jobs[position].rows:
                if row.state == "pending":
                    row.reason = cause.code if cause else "in_line"
    for each in samples:
        if each.live is not None and each.attempt.id in running:
            running[each.attempt.id][1].usage = each.live.usage

    if is_ranked and unexplained:
        priorities, _, _ = await scheduler.priorities_and_samples([], [], [])
        found.ranked = [job for job, _ in priorities]
    return found
