"""Rows as CSV."""

import csv
from collections.abc import Mapping, Sequence
from io import StringIO

from rota.model.terminal_text import printable

USAGE_COLUMNS = (
    "name", "jobs", "attempts", "failed", "run_seconds", "slot_seconds", "gpu_seconds",
    "cpu_seconds", "max_rss", "efficiency",
)  # fmt: skip
_MEASURES = (
    "run_seconds", "slot_seconds", "cpu_seconds", "max_rss", "efficiency", "memory_efficiency",
    "gpu_efficiency", "flags",
)  # fmt: skip


def efficiency_columns(by: str) -> Sequence[str]:
    of_job = ("id", "name", "user", "project", "state", "cpus", "memory", "gpus")
    return (*of_job, *_MEASURES, "suggestion") if by == "job" else ("name", "jobs", *_MEASURES)


def csv_text(rows: Sequence[Mapping[str, object]], columns: Sequence[str]) -> str:
    """The columns are the fields of the JSON."""
    writer = csv.writer(text := StringIO(), lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([_cell(row[column]) for column in columns] for row in rows)
    return text.getvalue()


def _cell(value: object) -> object:
    """An apostrophe keeps a spreadsheet from taking text for a formula."""
    if isinstance(value, list):
        value = " ".join(value)
    if not isinstance(value, str):
        return value
    return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + printable(value)
