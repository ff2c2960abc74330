"""Makes resampled copies of a workload log: the same users and jobs, in other combinations."""

import random

from msgspec.structs import replace

from rota.simulator.workload import TraceJob, Workload, build_workload

WEEK = 7 * 86400


def resample(log: Workload, seed: int) -> Workload:
    """In each week of the copy, each user submits what they did in a random week of the log.

    Jobs keep their weekday and time of day. The log's last week is left out unless it is the only
    one, because it is incomplete.
    """
    first = log.jobs[0].submit
    weeks = max(int((log.jobs[-1].submit - first) // WEEK), 1)
    by_user: dict[str, dict[int, list[TraceJob]]] = {}
    for job in log.jobs:
        week = int((job.submit - first) // WEEK)
        by_user.setdefault(job.user, {}).setdefault(week, []).append(job)

    chance = random.Random(seed)
    jobs: list[TraceJob] = []
    for by_week in by_user.values():
        for week in range(weeks):
            drawn = chance.randrange(weeks)
            for job in by_week.get(drawn, ()):
                submit = job.submit + (week - drawn) * WEEK
                jobs.append(replace(job, number=(len(jobs) + 1, -1), submit=submit))
    return build_workload(log.hosts, jobs)
