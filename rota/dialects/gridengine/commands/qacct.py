"""qacct."""

from __future__ import annotations

import json
import math
import time

from rota.client.cluster import Cluster
from rota.dialects.gridengine import arguments
from rota.dialects.gridengine.arguments import MAYBE, ONE
from rota.dialects.gridengine.errors import Complaint
from rota.dialects.gridengine.messages import print_help
from rota.dialects.gridengine.options import values
from rota.dialects.gridengine.options.translation import is_number
from rota.dialects.gridengine.output.exit_status import FAILURES, outcome
from rota.dialects.gridengine.output.granted_resources import with_limits
from rota.dialects.gridengine.output.job_details import group_name
from rota.dialects.gridengine.output.queue_instances import memory
from rota.model.terminal_text import printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    Fields = dict[str, Any]

# Each of these filters by its value, and sums up by its field. They stand in this order.
_GROUPS = {
    "h": ("host", "HOST"), "q": ("queue", "CLUSTER QUEUE"), "o": ("user", "OWNER"),
    "P": ("project", "PROJECT"), "D": ("department", "DEPARTMENT"), "pe": ("environment", "PE"),
    "slots": ("cpus", "SLOTS"), "ar": ("reservation", "AR"),
}  # fmt: skip
_OPTIONS = dict.fromkeys((*_GROUPS, "j"), MAYBE) | dict.fromkeys(("b", "e", "d", "t", "A"), ONE)
_SUMS = (
    ("WALLCLOCK", 13),
    ("UTIME", 14),
    ("STIME", 14),
    ("CPU", 14),
    ("MEMORY", 19),
    ("IO", 19),
    ("IOW", 19),
)
_GIB = 1 << 30


def main(words: list[str]) -> int:
    options, others = arguments.read("qacct", words, _OPTIONS, once=("j", "b", "e", "d"))
    if "help" in options:
        return print_help("qacct")
    if others:
        raise arguments.invalid("qacct", others[0])

    job = options.get("j") or ("*" if "j" in options or "A" in options else None)
    if job is not None and job[0].isdigit() and "." in job:
        job, _, own = job.partition(".")
        options["t"] = f"{options['t']},{own}" if "t" in options else own
    tasks = _tasks(options["t"]) if "t" in options else None
    begin, end = _period(options)
    records = [
        each
        for each in Cluster().history(job=job)
        if begin <= each["started_at"] <= end and _is_wanted(each, options, tasks)
    ]
    if "j" not in options:
        print("\n".join(_summary(records, [_GROUPS[key] for key in _GROUPS if key in options])))
    elif records:
        print("\n".join(line for record in records for line in _record(record)))
    elif options["j"]:
        raise Complaint(f"error: job {'id' if is_number(job or '') else 'name'} {job} not found")
    return 0


def _tasks(text: str) -> list[range]:
    try:
        ranges = list(map(values.task_range, text.split(",")))
    except Complaint:
        raise Complaint(f"invalid list of task id ranges: {text}") from None
    return [range(first, last + 1, step) for first, last, step in ranges]


def _period(options: dict[str, str]) -> tuple[float, float]:
    begin, end = (
        values.moment(options[key], f"-{key}") if key in options else None for key in "be"
    )
    if "d" in options:
        days = values.whole(options["d"]) * 86400
        begin, end = (begin, end or begin + days) if begin else ((end or time.time()) - days, end)
    return begin or 0, math.inf if end is None else end


def _is_wanted(record: Fields, options: dict[str, str], tasks: list[range] | None) -> bool:
    for key, (field, _) in _GROUPS.items():
        shown = (
            f"{record['queue']}@{record['host']}"
            if key == "q" and "@" in options.get(key, "")
            else _shown(record, field)
        )
        if options.get(key) and not arguments.is_among(shown, options[key]):
            return False
    if tasks is not None and not any((record["task"] or 0) in each for each in tasks):
        return False
    return "A" not in options or arguments.is_among(_given(record).get("A", "sge"), options["A"])


def _given(record: Fields) -> Fields:
    return dict(json.loads(record["origin"] or "{}"))


def _shown(record: Fields, field: str) -> str:
    unset = "defaultdepartment" if field == "department" else "NONE"
    return unset if record[field] is None else printable(str(record[field]))


def _record(record: Fields) -> Iterator[str]:
    given, (failed, status) = _given(record), outcome(record)
    is_per_slot = bool(record["slot_memory"])
    limits = with_limits(
        given.get("hard", {}),
        time=record["time_limit"],
        cpu_time=record["cpu_time_limit"],
        memory=None if is_per_slot else record["memory"] // record["host_count"],
        slot_memory=record["memory"] // record["cpus"] if is_per_slot else None,
        slots=record["cpus"],
    )
    asked = ",".join(f"{name}={text}" for name, text in limits.items())
    category = [
        f"-u {record['user']}",
        asked and f"-l {asked}",
        "pe" in given and "-pe {} {}".format(*given["pe"]),
    ]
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
        "slots": record["cpus"],
        "failed": f"{failed:<3} : {FAILURES[failed]}" if failed else "0",
        "exit_status": f"{status:<20} (Killed)" if status == 137 else status,
    }
    plain = {
        "ru_wallclock": f"{record['ended_at'] - record['started_at']:.0f}s",
        "ru_utime": f"{record['user_cpu']:.3f}s",
        "ru_stime": f"{record['cpu_seconds'] - record['user_cpu']:.3f}s",
        "ru_maxrss": memory(record["max_rss"] / 1024, 3) + "B",  # which Grid Engine has in KiB
        "ru_inblock": record["read_bytes"] // 512,
        "ru_oublock": record["written_bytes"] // 512,
        "cpu": f"{record['cpu_seconds']:.3f}s",
        "mem": memory(record["rss_seconds"], 3) + "Bs",
        "io": memory(record["read_bytes"] + record["written_bytes"], 3) + "B",
        "maxvmem": memory(max(record["max_vmem"], record["max_rss"]), 3) + "B",
        "arid": record["reservation"] or "undefined",
        "category": " ".join(each for each in category if each),
    }
    yield "=" * 62
    yield from (printable(f"{key:<13}{value!s:<20}") for key, value in padded.items())
    yield from (printable(f"{key:<13}{value}") for key, value in plain.items())


def _summary(records: list[Fields], groups: list[tuple[str, str]]) -> Iterator[str]:
    sums: dict[tuple[str, ...], list[float]] = {} if groups else {(): [0.0] * len(_SUMS)}
    for each in records:
        cpu, io = each["cpu_seconds"], each["read_bytes"] + each["written_bytes"]
        amounts = (
            each["ended_at"] - each["started_at"],
            each["user_cpu"],
            cpu - each["user_cpu"],
            cpu,
            each["rss_seconds"] / _GIB,
            io / _GIB,
        )
        totals = sums.setdefault(
            tuple(_shown(each, field) for field, _ in groups), [0.0] * len(_SUMS)
        )
        for position, amount in enumerate(amounts):
            totals[position] += amount

    widths = [
        max([len(title), *(len(key[at]) for key in sums)]) + 1
        for at, (_, title) in enumerate(groups)
    ]
    heading = "".join(title.ljust(width) for (_, title), width in zip(groups, widths, strict=True))
    heading += "".join(title.rjust(width) for title, width in _SUMS)
    yield from [*["Total System Usage"] * (not groups), heading, "=" * len(heading)]
    for key, totals in sorted(sums.items()):
        cells = (
            f"{total:>{width}.{3 if title != 'WALLCLOCK' else 0}f}"
            for total, (title, width) in zip(totals, _SUMS, strict=True)
        )
        yield "".join(map(str.ljust, key, widths)) + "".join(cells)
