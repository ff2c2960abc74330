"""Parses the records of Grid Engine's `accounting` file, for the simulator and the importer."""

import re
from collections.abc import Iterator

from rota.simulator.trace_files import MAX_VALUE, Log, MalformedLine, parse_number
from rota.simulator.workload import AccountedJob, Accounting, TraceJob

# These are positions in a record, whose fields accounting(5) lists.
_QUEUE, _OWNER, _PROJECT, _CATEGORY, _PE_TASK_ID = 0, 3, 31, 39, 41
_NUMBERS = (5, 8, 9, 10, 34, 35)  # job id, submission, start, end, slots and task id
_MIN_FIELDS = 43
_TIME_LIMIT = re.compile(r"\b([hs])_rt=(\d*(?:[:\xff\ufffd]\d*){2}(?=[,: ])|\d+)")


def recognizes(line: str) -> bool:
    """A record that is cut short still counts, so that it gets the error of this format."""
    return line.count(":") > 18


def read(log: Log, lines: Iterator[str]) -> Accounting:
    accounting = Accounting()
    for record in map(parse_record, lines):
        if record is None:
            accounting.dropped["part of a parallel job"] += 1
        else:
            accounting.jobs.append(record)
    return accounting


def parse_record(line: str) -> AccountedJob | None:
    """Returns None for a task inside a parallel job, because the job has a record of its own."""
    fields = line.split(":")
    if len(fields) < _MIN_FIELDS:
        problem = f"expected at least {_MIN_FIELDS} fields, but the line has {len(fields)}"
        raise MalformedLine(problem)
    job, submit, start, end, slots, task = (parse_number(fields[at], 2**53) for at in _NUMBERS)
    if submit > MAX_VALUE:  # Later versions write milliseconds.
        submit, start, end = submit / 1000, start / 1000, end / 1000

    # The category can contain colons, so the id of a parallel task is recognized by its form.
    if any(re.fullmatch(r"\d+\.[A-Za-z]\S*", field) for field in fields[_PE_TASK_ID:]):
        return None
    run = max(end - start, 1.0) if start else 0.0  # The file has only whole seconds.
    limit = _time_limit(":".join(fields[_CATEGORY:]), run)
    number, submit = (int(job), int(task) or -1), submit or start or -1
    project = None if fields[_PROJECT] == "NONE" else fields[_PROJECT]
    user, queue = fields[_OWNER], fields[_QUEUE]
    traced = TraceJob(number, submit, run, int(slots), limit, user, project, queue)
    return AccountedJob(traced, start)


def _time_limit(category: str, run: float) -> int | None:
    if not (limits := dict(_TIME_LIMIT.findall(category))):
        return None
    parts = reversed(re.split(r"\D", limits.get("h") or limits["s"]))
    limit: int = sum(int(part or 0) * 60**power for power, part in enumerate(parts))
    limit = min(limit, MAX_VALUE - 1)
    if run > limit and "h" not in limits:  # A soft limit only sends a signal.
        return None
    return limit or None
