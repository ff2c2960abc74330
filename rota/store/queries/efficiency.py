"""Adds up what each job's ended attempts held and used, for `rota efficiency`."""

from sqlite3 import Connection
from typing import NamedTuple

from rota.model.views.listings import Scope, Selection
from rota.policies.runtime.efficiency import UsageTotals
from rota.store.queries import accounting, job_list
from rota.store.queries.job_list import FoundJob
from rota.store.row_decoding import RUN_SECONDS

_SUMS = f"""
    SELECT total(run), total(run * cpus), total(part * (user_cpu + system_cpu)),
        total(run * memory), total(run * max_rss * (memory > 0)),
        total(part * gpu_watched_seconds), total(part * gpu_busy_seconds),
        coalesce(max(max_rss), 0), total(part)
    FROM (SELECT *, part * {RUN_SECONDS} AS run FROM (SELECT *, {{part}} AS part FROM records))
    WHERE job = ? AND task_index >= ? AND task_index < ? AND reason IS NOT 'host_lost'
"""


class JobTally(NamedTuple):
    job: FoundJob
    tally: UsageTotals


def tallies(database: Connection, selection: Selection, scope: Scope) -> list[JobTally]:
    """Lost attempts are left out, since nobody knows for how long they ran."""
    condition, values = accounting.within(scope)
    sums = _SUMS.format(part=accounting.part_within(scope))

    def tally(job: FoundJob) -> UsageTotals:
        which = job.target.job, *job.spec.span(job.target), *values
        return UsageTotals(*database.execute(f"{sums} AND {condition}", which).fetchone())

    return [JobTally(job, tally(job)) for job in job_list.find(database, selection)]
