"""Imports past usage, and the highest job id so far, from an `accounting` file."""

import math

from rota.dialects.gridengine.hooks.accounting_file import parse_record
from rota.dialects.gridengine.importer.settings_builder import Draft
from rota.model.errors import Invalid
from rota.model.units import Moment, Seconds
from rota.simulator.trace_files import open_log


def import_accounting(draft: Draft, path: str, half_life: Seconds) -> None:
    """Sums up slot seconds by user and project, decayed to the moment when the last job ended."""
    rate = math.log(2) / half_life
    accounts: dict[tuple[str, str], tuple[float, Moment]] = {}
    last_job = 0
    with open_log(path, Invalid) as log:
        for job, start, _ in filter(None, map(parse_record, log.records())):
            last_job = max(last_job, job.number[0])
            if job.run <= 0 or job.cpus <= 0:
                continue
            account, end = (job.user, job.project or ""), start + job.run
            before, then = accounts.get(account, (0.0, end))
            # The first seconds of a long job have already decayed by its end.
            used = -job.cpus * math.expm1(-rate * job.run) / rate
            at = max(then, end)
            total = before * math.exp(rate * (then - at)) + used * math.exp(rate * (end - at))
            accounts[account] = total, at

    latest = max((at for _, at in accounts.values()), default=0.0)
    draft.section("scheduler")["first_job_id"] = last_job + 1
    draft.section("shares")["earlier_usage"] = [
        {"user": user, "project": project or None, "usage": left, "at": round(latest)}
        for (user, project), (total, at) in sorted(accounts.items())
        if (left := round(total * math.exp(rate * (at - latest)), 1))
    ]
