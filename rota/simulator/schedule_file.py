"""Writes a simulated schedule as a CSV table."""

import csv
from collections.abc import Iterator

from rota.simulator.replay import Schedule
from rota.simulator.workload import Workload

_JOB_COLUMNS = ("job", "submit", "start", "end", "cpus")


def write_schedule(path: str, schedule: Schedule, workload: Workload) -> None:
    """A log that names no hosts gets a row for each job that ran, and no columns about hosts."""
    with open(path, "w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        if workload.is_one_host:
            writer.writerow(_JOB_COLUMNS)
            for job, start, end in schedule.placed:
                writer.writerow((job.name, *map(_number, (job.submit, start, end, job.cpus))))
        else:
            writer.writerow((*_JOB_COLUMNS, "host", "gpus"))
            writer.writerows(_rows_of_attempts(schedule))


def _rows_of_attempts(schedule: Schedule) -> Iterator[tuple[str, ...]]:
    """Yields a row for each attempt and host, and one for each job that never started."""
    started = {(each.job.submit, each.job.number) for each in schedule.attempts}
    entries = [(each.job, each) for each in schedule.attempts] + [
        (job, None) for job in schedule.left_out if (job.submit, job.number) not in started
    ]
    for job, attempt in sorted(entries, key=lambda entry: (entry[0].submit, entry[0].number)):
        if attempt is None:
            yield job.name, _number(job.submit), "", "", _number(job.cpus), "", ""
            continue
        for grant in attempt.grants:
            numbers = map(_number, (job.submit, attempt.start, attempt.end, grant.resources.cpus))
            yield job.name, *numbers, grant.host, " ".join(grant.gpus)


def _number(value: float) -> str:
    return f"{value:.6f}".rstrip("0").rstrip(".")
