"""Reads the output of Slurm's `sacct -P`, for the simulator."""

from collections.abc import Iterator

from rota.dialects.slurm.sacct_log.columns import ADVICE, SEPARATOR, Columns, is_sacct_output
from rota.dialects.slurm.sacct_log.records import parse_row
from rota.simulator.trace_files import Log, MalformedLine
from rota.simulator.workload import AccountedJob, Accounting

# What the replay lacks if the file has none of these columns.
_WITHOUT = {
    ("User", "UID"): "all jobs count as one user's",
    ("Account",): "jobs go to their users' default projects",
    ("Partition",): "jobs go to the default queue",
    ("Timelimit", "TimelimitRaw"): "jobs get their queue's default time",
    ("AllocTRES", "ReqTRES"): "memory and GPUs are not replayed",
    ("Start", "End"): "the machine's size is estimated as if no job had waited",
    ("Eligible",): "a job that was held or waited for another is ready from its submission",
    ("NodeList",): "the hosts are not known",
}
_NOT_REPLAYED = "QOS, priorities, reservations, features, licences and GPU types are not replayed"

recognizes = is_sacct_output


def read(log: Log, lines: Iterator[str]) -> Accounting:
    columns, accounting = Columns(next(lines)), Accounting()
    log.separator = SEPARATOR  # A job's name can come first, and start with a `#`.
    seen = set()
    for line in lines:
        if columns.is_header(line) or not line.strip(SEPARATOR):
            continue
        record = _parse_line(columns, line)
        if isinstance(record, str):
            accounting.dropped[record] += 1
        elif (key := (record.job.number, record.start)) in seen:
            accounting.dropped["repeated"] += 1
        else:
            seen.add(key)  # Each run of a requeued job has a start of its own, and is replayed.
            accounting.jobs.append(record)

    for names, effect in _WITHOUT.items():
        if not columns.has(*map(str.lower, names)):
            accounting.notes.append(f"the file has no column {names[0]}, so {effect}")
    accounting.notes.append(_NOT_REPLAYED)
    return accounting


def _parse_line(columns: Columns, line: str) -> AccountedJob | str:
    """If free text has bars in it, all the readings of the line that make sense must agree."""
    found: list[AccountedJob | str] = []
    errors = []
    for row in columns.readings(line):
        try:
            found.append(parse_row(row))
        except MalformedLine as error:
            errors.append(error)
    if not found:
        raise errors[0]
    if any(each != found[0] for each in found):
        raise MalformedLine(f'it is not clear which column the extra "{SEPARATOR}" is in; {ADVICE}')
    return found[0]
