"""Reads hosts and jobs from CSV tables, whose cells are spelt as the submit options are."""

import re
import time
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any

from rota.model.cluster.hosts import HostInfo
from rota.model.cluster.resources import Resource
from rota.model.errors import Invalid, did_you_mean
from rota.model.files.csv_tables import read_table
from rota.model.jobs.job import JobSpec, with_changes
from rota.model.jobs.request import ResourceRequest
from rota.model.units import Moment, Seconds
from rota.protocol.options import value_types
from rota.protocol.options.job_fields import changes_for
from rota.protocol.options.table import OPTIONS
from rota.simulator.trace_files import MAX_VALUE
from rota.simulator.workload import UNLIMITED_MEMORY, TraceJob, Workload

_Reader = Callable[[str], Any]

_DEFAULT_USER = "user"
_MOST_GPUS = 1024  # on one host
_REQUEST_COLUMNS = (
    "time", "cpus", "memory", "gpus", "gpu_type", "gpu_memory", "hosts", "preemptible",
)  # fmt: skip
# Any other unknown column is refused, because it may be a request under the wrong name.
_FREE_COLUMNS = ("index", "name", "comment", "comments", "note", "notes", "remark", "remarks")
_EARLIEST_UNIX_TIME: Moment = 1e9  # A smaller time of submission counts from the replay's start.
_FIRST_DAY = 2001, 1, 1  # It is a Monday, so a day, a week, a month and a year all begin on it.


def read_hosts(path: str) -> list[HostInfo]:
    required = {"host": _row_name, "cpus": _whole(value_types.whole_number(1))}
    optional = {
        "memory": value_types.memory_limit,
        "gpus": _whole(value_types.whole_number(0, _MOST_GPUS)),
        "gpu_type": value_types.name,
        "gpu_memory": value_types.memory_limit,
    }
    hosts = []
    for _, row in _read_rows(path, "host", required, optional):
        gpus = dict.fromkeys(map(str, range(row.get("gpus", 0))), row.get("gpu_type", ""))
        sizes = dict.fromkeys(gpus, row["gpu_memory"]) if "gpu_memory" in row else {}
        memory = row.get("memory", UNLIMITED_MEMORY)
        hosts.append(HostInfo(row["host"], row["cpus"], memory, gpus, gpu_memory=sizes))
    return hosts


def read_jobs(path: str, hosts: list[HostInfo]) -> Workload:
    """Keeps every job. One that no host could run is refused in the replay, as it is live."""
    required = {"job": _row_name, "submit": _seconds, "run": _seconds}
    optional: dict[str, _Reader] = {"user": value_types.name}
    for name in ("project", "now", *_REQUEST_COLUMNS):
        optional[name] = _switch if OPTIONS[name].metavar is None else OPTIONS[name].read
    optional["hosts"] = _whole(optional["hosts"])

    jobs = []
    request_of = cache(_request_of)
    for line, row in _read_rows(path, "job", required, optional):
        request = request_of(**{name: row[name] for name in _REQUEST_COLUMNS if name in row})
        job = TraceJob(
            number=(line, -1),
            submit=row["submit"],
            run=row["run"],
            cpus=request.cpus,
            limit=request.time_limit,
            user=row.get("user", _DEFAULT_USER),
            project=row.get("project"),
            request=request,
            is_immediate=row.get("now", False),
            label=row["job"],
        )
        jobs.append(job)
    jobs.sort(key=lambda job: job.submit)
    epoch = 0.0
    if jobs[0].submit < _EARLIEST_UNIX_TIME:
        epoch = time.mktime((*_FIRST_DAY, 0, 0, 0, 0, 0, -1))
    return Workload(hosts, jobs, epoch=epoch, has_real_hosts=True)


def _read_rows(
    path: str, key: str, required: Mapping[str, _Reader], optional: Mapping[str, _Reader]
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yields each row's line, and the values of its cells that are not empty.

    No two rows may have the same value in the column `key`.
    """
    table = read_table(path)
    readers = {name: cache(read) for name, read in {**required, **optional}.items()}
    header = f"{path}:{table.header_line}"
    for name, title in table.titles.items():
        if name not in readers and name not in _FREE_COLUMNS:
            raise Invalid(f'{header}: unknown column "{title}"{did_you_mean(name, readers)}')
    if missing := [name for name in required if name not in table.titles]:
        needed = ", ".join(required)
        raise Invalid(f'{header}: there is no column "{missing[0]}"; the table needs {needed}')
    if not table.rows:
        raise Invalid(f"{path} has no {key}s, only a header")

    columns = [name for name in table.titles if name in readers]
    lines: dict[str, int] = {}
    for line, cells in table.rows:
        row = {}
        for name in columns:
            try:
                if text := cells[name].strip():
                    row[name] = readers[name](text)
                elif name in required:
                    raise Invalid(f"every {key} needs a value here")
                if name == key and lines.setdefault(text, line) != line:
                    raise Invalid(f'the {key} "{text}" is on line {lines[text]} too')
            except Invalid as error:
                raise Invalid(f'{path}:{line}: column "{table.titles[name]}": {error}') from None
        yield line, row


def _request_of(**options: Any) -> ResourceRequest:
    return with_changes(JobSpec("", "", b""), changes_for(options)).request


def _row_name(text: str) -> str:
    if text.lower().rstrip(":") in ("total", "totals", "grand total"):
        raise Invalid(f'"{text}" looks like a row of sums; delete the row, or rename it')
    return value_types.name(text)


def _whole(read: _Reader) -> _Reader:
    """pandas writes `4.0` for 4 if the column has an empty cell."""
    return lambda text: read(re.sub(r"(?<=\d)\.0+$", "", text))


def _seconds(text: str) -> Seconds:
    try:
        seconds = value_types.number(text)
    except Invalid:
        raise Invalid(f'"{text}" is not a number of seconds, such as 90 or 1.5') from None
    if seconds >= MAX_VALUE:
        raise Invalid(f"{text} is too large for a number of seconds")
    return seconds


def _switch(text: str) -> bool:
    return bool(Resource("flag").parse(text))
