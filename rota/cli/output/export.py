"""Exports accounting data as CSV, or in the Standard Workload Format (SWF)."""

import csv
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from io import StringIO
from typing import Any

from rota.model.terminal_text import printable
from rota.model.views.usage_keys import key_fields

_USAGE_TOTALS = (
    "jobs", "attempts", "failed", "run_seconds", "slot_seconds", "gpu_seconds", "cpu_seconds",
    "max_rss", "efficiency", "gpu_hours",
)  # fmt: skip
_MEASURES = (
    "run_seconds", "slot_seconds", "cpu_seconds", "max_rss", "efficiency", "memory_efficiency",
    "gpu_efficiency", "flags",
)  # fmt: skip
_NEGATIVE_NUMBER = re.compile(r"-[0-9]*\.?[0-9]+([eE][-+]?[0-9]+)?")
_SWF_STATUS = {"succeeded": 1, "cancelled": 5}


def usage_columns(by: Sequence[str]) -> Sequence[str]:
    return *key_fields(by), *_USAGE_TOTALS


def efficiency_columns(by: str) -> Sequence[str]:
    of_job = ("id", "name", "user", "project", "state", "cpus", "memory", "gpus")
    if by == "job":
        return *of_job, *_MEASURES, "suggestion", "idle_gpus"
    return "name", "jobs", *_MEASURES


def csv_text(rows: Sequence[Mapping[str, object]], columns: Sequence[str]) -> str:
    """Each column has the name of a field in the JSON output."""
    writer = csv.writer(text := StringIO(), lineterminator="\n")
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row[column]) for column in columns] for row in rows)
    return text.getvalue().removesuffix("\n")


def _cell(value: object) -> object:
    """A leading apostrophe keeps a spreadsheet from running a user's text as a formula."""
    if isinstance(value, list):  # It has flags, or idle GPUs.
        words = (f"{x['host']}:{x['gpu']}" if isinstance(x, dict) else x for x in value)
        value = " ".join(words)
    if not isinstance(value, str):
        return value
    text = "\n".join(map(printable, value.split("\n")))
    looks_like_formula = value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if looks_like_formula and not _NEGATIVE_NUMBER.fullmatch(value) else text


def swf_lines(records: list[dict[str, Any]], cpus: int) -> Iterator[str]:
    """Yields a line for each attempt. The format needs numbers for users, projects and queues."""
    records = sorted(records, key=lambda each: (each["submitted_at"], each["started_at"]))
    epoch = math.floor(records[0]["submitted_at"]) if records else 0
    yield from ("; Version: 2.2", "; Computer: rota", f"; UnixStartTime: {epoch}")
    yield from (f"; MaxJobs: {len(records)}", f"; MaxRecords: {len(records)}")
    yield f"; MaxProcs: {cpus}"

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
            _SWF_STATUS.get(each["state"], 0),
            *(user, project, -1, queue, -1, -1, -1),
        )
        yield " ".join(map(str, fields))
