"""Simulated policies side by side, and history in the Standard Workload Format."""

from __future__ import annotations

import math

from rota.cli.output.tables import table
from rota.model.terminal_text import printable
from rota.model.units import format_duration

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    Fields = dict[str, Any]

_TITLES = (">JOBS", ">MEAN WAIT", ">P99 WAIT", ">MAX WAIT", ">SLOWDOWN", ">UTILIZATION")
_STATUS = {"succeeded": 1, "cancelled": 5}


def comparison(results: list[Fields], by: str | None) -> str:
    differ = any(each["left_out"] for each in results)  # so the rows are not of the same jobs
    overall = table(
        ("POLICY", *_TITLES, *[">LEFT OUT"] * differ),
        ([each["policy"], *_cells(each), *[f"{each['left_out']:,}"] * differ] for each in results),
    )
    if by is None:
        return overall
    groups: dict[str | None, list[list[str]]] = {}
    for result in results:
        for row in result[f"{by}s"]:
            groups.setdefault(row["name"], []).append([result["policy"], *_cells(row)])
    rows = (
        ["" if position else name or "(none)", *cells]
        for name, lines in groups.items()
        for position, cells in enumerate(lines)
    )
    return f"{overall}\n\n{table((by.upper(), 'POLICY', *_TITLES), rows)}"


def _cells(row: Fields) -> list[str]:
    if not row["jobs"]:
        return ["0", *["-"] * 5]
    waits = (format_duration(row[key]) for key in ("mean_wait", "p99_wait", "max_wait"))
    return [
        f"{row['jobs']:,}",
        *waits,
        f"{row['mean_bounded_slowdown']:,.1f}",
        f"{row['utilization']:.1%}",
    ]


def swf_lines(records: list[Fields], cpus: int) -> Iterator[str]:
    """One line for each attempt. Users, projects and queues are numbered, as the format wants."""
    records = sorted(records, key=lambda each: (each["submitted_at"], each["started_at"]))
    epoch = math.floor(records[0]["submitted_at"]) if records else 0
    yield from ("; Version: 2.2", "; Computer: rota", f"; UnixStartTime: {epoch}")
    yield from (
        f"; MaxJobs: {len(records)}",
        f"; MaxRecords: {len(records)}",
        f"; MaxProcs: {cpus}",
    )

    numbers: dict[str, dict[str, int]] = {}
    for key in ("user", "project", "queue"):
        names = dict.fromkeys(each[key] for each in records if each[key] is not None)
        numbers[key] = {name: number for number, name in enumerate(names, 1)}
        yield from (f"; Note: {key} {n} is {printable(name)}" for name, n in numbers[key].items())

    for position, each in enumerate(records, 1):
        user, project, queue = (known.get(each[key], -1) for key, known in numbers.items())
        width = each["cpus"]
        fields = (
            position,
            math.floor(each["submitted_at"]) - epoch,
            max(round(each["started_at"] - each["submitted_at"]), 0),
            max(round(each["run_seconds"]), 1),
            width,
            round(each["cpu_seconds"] / width),
            each["max_rss"] // 1024 // width,
            width,
            math.ceil(each["time_limit"] or -1),
            each["memory"] // 1024 // width or -1,
            _STATUS.get(each["state"], 0),
            *(user, project, -1, queue, -1, -1, -1),
        )
        yield " ".join(map(str, fields))
