"""`qacct` prints the accounting records of finished tasks, or sums up their usage."""

import math
import time
from collections.abc import Iterator

from rota.client.cluster import Cluster
from rota.dialects.gridengine import Fields
from rota.dialects.gridengine.arguments import ONE_VALUE, OPTIONAL_VALUE, read_options
from rota.dialects.gridengine.errors import CommandError
from rota.dialects.gridengine.job_lists import matches_any
from rota.dialects.gridengine.options import values
from rota.dialects.gridengine.output.effective_limits import with_granted_limits
from rota.dialects.gridengine.output.exit_status import FAILURES, failed_and_exit_status
from rota.dialects.gridengine.output.formats import GIB, group_name, rounded_size
from rota.dialects.gridengine.stored_request import qsub_options
from rota.dialects.gridengine.usage_and_warnings import invalid_option
from rota.model.terminal_text import printable

# Each of these options filters by a field of the records, and groups the summary by it. The
# summary has its columns in this order, under these titles.
_GROUPS = {
    "h": ("host", "HOST"), "q": ("queue", "CLUSTER QUEUE"), "o": ("user", "OWNER"),
    "P": ("project", "PROJECT"), "D": ("department", "DEPARTMENT"), "pe": ("environment", "PE"),
    "slots": ("cpus", "SLOTS"), "ar": ("reservation", "AR"),
}  # fmt: skip
_OPTIONS = dict.fromkeys((*_GROUPS, "j"), OPTIONAL_VALUE)
_OPTIONS |= dict.fromkeys(("b", "e", "d", "t", "A"), ONE_VALUE)
_SUMS_HEADING = "{:>13}{:>14}{:>14}{:>14}{:>19}{:>19}{:>19}".format(
    "WALLCLOCK", "UTIME", "STIME", "CPU", "MEMORY", "IO", "IOW"
)
_SUMS_ROW = "{:>13.0f}{:>14.3f}{:>14.3f}{:>14.3f}{:>19.3f}{:>19.3f}{:>19.3f}"


def main(words: list[str]) -> int:
    options, others = read_options("qacct", words, _OPTIONS, once=("j", "b", "e", "d"))
    if others:
        raise invalid_option("qacct", others[0])

    job = options.get("j") or ("*" if "j" in options or "A" in options else None)
    if job is not None and job[0].isdigit() and "." in job:
        job, _, job_tasks = job.partition(".")
        options["t"] = f"{options['t']},{job_tasks}" if "t" in options else job_tasks
    tasks = _task_ranges(options["t"]) if "t" in options else None
    begin, end = _period(options)
    records = [
        record
        for record in Cluster().history(job=job)
        if begin <= record["started_at"] <= end and _passes_filters(record, options, tasks)
    ]
    if "j" not in options:
        print("\n".join(_summary(records, [_GROUPS[key] for key in _GROUPS if key in options])))
    elif records:
        print("\n".join(line for record in records for line in _record_lines(record)))
    elif options["j"]:
        kind = "id" if values.is_job_id(job or "") else "name"
        raise CommandError(f"error: job {kind} {job} not found")
    return 0


def _task_ranges(text: str) -> list[range]:
    try:
        ranges = list(map(values.parse_task_range, text.split(",")))
    except CommandError:
        raise CommandError(f"invalid list of task id ranges: {text}") from None
    return [range(first, last + 1, step) for first, last, step in ranges]


def _period(options: dict[str, str]) -> tuple[float, float]:
    """The days of `-d` count forward from `-b`, or else back from `-e` or from now."""
    begin = values.parse_date_time(options["b"], "-b") if "b" in options else None
    end = values.parse_date_time(options["e"], "-e") if "e" in options else None
    if "d" in options:
        length = values.parse_integer(options["d"]) * 86400
        if begin:
            end = end or begin + length
        else:
            begin = (end or time.time()) - length
    return begin or 0, math.inf if end is None else end


def _passes_filters(record: Fields, options: dict[str, str], tasks: list[range] | None) -> bool:
    for key, (field, _) in _GROUPS.items():
        if patterns := options.get(key):
            is_instance = key == "q" and "@" in patterns
            value = f"{record['queue']}@{record['host']}" if is_instance else _shown(record, field)
            if not matches_any(value, patterns):
                return False
    if tasks is not None and not any((record["task"] or 0) in each for each in tasks):
        return False
    return "A" not in options or matches_any(qsub_options(record).get("A", "sge"), options["A"])


def _shown(record: Fields, field: str) -> str:
    unset = "defaultdepartment" if field == "department" else "NONE"
    return unset if record[field] is None else printable(str(record[field]))


def _category(record: Fields, given: Fields) -> str:
    is_per_slot = bool(record["slot_memory"])
    limits = with_granted_limits(
        given.get("hard", {}),
        time=record["time_limit"],
        cpu_time=record["cpu_time_limit"],
        memory=None if is_per_slot else record["memory"] // record["host_count"],
        slot_memory=int(record["memory"] / record["cpus"]) if is_per_slot else None,
        slots=math.ceil(record["cpus"]),
    )
    words = ["-u", record["user"]]
    if limits:
        words += ["-l", ",".join(f"{name}={text}" for name, text in limits.items())]
    if "pe" in given:
        words += ["-pe", *given["pe"]]
    return " ".join(words)


def _record_lines(record: Fields) -> Iterator[str]:
    given = qsub_options(record)
    failed, status = failed_and_exit_status(record)
    padded = {
        "qname": record["queue"],
        "hostname": record["host"],
        "group": group_name(given.get("gid")) or "NONE",
        "owner": record["user"],
        "project": _shown(record, "project"),
        "department": _shown(record, "department"),
        "jobname": record["name"],
        "jobnumber": record["job"],
        "taskid": "undefined" if record["task"] is None else record["task"],
        "account": given.get("A", "sge"),
        "priority": 0,
        "qsub_time": time.ctime(record["submitted_at"]),
        "start_time": time.ctime(record["started_at"]),
        "end_time": time.ctime(record["ended_at"]),
        "granted_pe": _shown(record, "environment"),
        "slots": math.ceil(record["cpus"]),
        "failed": f"{failed:<3} : {FAILURES[failed]}" if failed else "0",
        "exit_status": f"{status:<20} (Killed)" if status == 137 else status,
    }
    unpadded = {
        "ru_wallclock": f"{record['ended_at'] - record['started_at']:.0f}s",
        "ru_utime": f"{record['user_cpu']:.3f}s",
        "ru_stime": f"{record['cpu_seconds'] - record['user_cpu']:.3f}s",
        "ru_maxrss": rounded_size(record["max_rss"] / 1024) + "B",  # Grid Engine has it in KiB.
        "ru_inblock": record["read_bytes"] // 512,
        "ru_oublock": record["written_bytes"] // 512,
        "cpu": f"{record['cpu_seconds']:.3f}s",
        "mem": rounded_size(record["rss_seconds"]) + "Bs",
        "io": rounded_size(record["read_bytes"] + record["written_bytes"]) + "B",
        "maxvmem": rounded_size(max(record["max_vmem"], record["max_rss"])) + "B",
        "arid": record["reservation"] or "undefined",
        "category": _category(record, given),
    }
    yield "=" * 62
    yield from (printable(f"{key:<13}{value!s:<20}") for key, value in padded.items())
    yield from (printable(f"{key:<13}{value}") for key, value in unpadded.items())


def _summary(records: list[Fields], groups: list[tuple[str, str]]) -> Iterator[str]:
    by_group: dict[tuple[str, ...], list[Fields]] = {} if groups else {(): []}
    for record in records:
        key = tuple(_shown(record, field) for field, _ in groups)
        by_group.setdefault(key, []).append(record)

    titles = [title for _, title in groups]
    widths = [max(map(len, column)) + 1 for column in zip(titles, *by_group, strict=True)]
    heading = "".join(map(str.ljust, titles, widths)) + _SUMS_HEADING
    if not groups:
        yield "Total System Usage"
    yield f"{heading}\n{'=' * len(heading)}"
    for key in sorted(by_group):
        yield "".join(map(str.ljust, key, widths)) + _sums(by_group[key])


def _sums(records: list[Fields]) -> str:
    return _SUMS_ROW.format(
        sum(each["ended_at"] - each["started_at"] for each in records),
        sum(each["user_cpu"] for each in records),
        sum(each["cpu_seconds"] - each["user_cpu"] for each in records),
        sum(each["cpu_seconds"] for each in records),
        sum(each["rss_seconds"] for each in records) / GIB,
        sum(each["read_bytes"] + each["written_bytes"] for each in records) / GIB,
        0,  # rota does not measure the time spent waiting for I/O.
    )
