"""Formats the tables in which `rota simulate` compares policies."""

from collections.abc import Callable
from typing import NamedTuple

from rota.cli.output.tables import table
from rota.client.record import Fields
from rota.model.units import format_duration


class _Column(NamedTuple):
    title: str
    field: str
    format: Callable[[float], str]

    def cell(self, row: Fields) -> str:
        return "-" if row[self.field] is None else self.format(row[self.field])


def _hours(seconds: float) -> str:
    hours = seconds / 3600
    return f"{hours:,.1f}" if hours >= 1 else f"{hours:.2g}"


_count, _percent = "{:,}".format, "{:.1%}".format
_WAITS = (
    _Column(">Jobs", "jobs", _count),
    _Column(">Mean wait", "mean_wait", format_duration),
    _Column(">P99 wait", "p99_wait", format_duration),
    _Column(">Max wait", "max_wait", format_duration),
    _Column(">Slowdown", "mean_bounded_slowdown", "{:,.1f}".format),
    _Column(">Utilization", "utilization", _percent),
)
_LEFT_OUT = _Column(">Left out", "left_out", _count)
_GPU_USE = (
    _Column(">GPU-hours", "gpu_seconds", _hours),
    _Column(">GPU use", "gpu_utilization", _percent),
)
_PREEMPTIONS = _Column(">Preemptions", "preemptions", _count)
_LOST_GPUS = _Column(">Lost GPU-hours", "lost_gpu_seconds", _hours)
_LOST_CPUS = _Column(">Lost CPU-hours", "lost_slot_seconds", _hours)


class FigureTable(NamedTuple):
    titles: list[str]  # Those of numbers begin with `>`.
    rows: list[list[str]]


def comparison(results: list[Fields], by: str | None) -> str:
    tables = figure_tables(results, by)
    return "\n\n".join(table([title.upper() for title in titles], rows) for titles, rows in tables)


def figure_tables(results: list[Fields], by: str | None) -> list[FigureTable]:
    """Shows the waits, and then GPU use and lost work. Columns with nothing to tell are omitted."""
    waits, work = [*_WAITS], list[_Column]()
    if any(each["left_out"] for each in results):  # The policies did not run the same jobs.
        waits.append(_LEFT_OUT)
    if has_gpus := any(each["gpus"] for each in results):
        work += _GPU_USE
    if any(each["preemptions"] for each in results):
        work += [_PREEMPTIONS, _LOST_GPUS, _LOST_CPUS] if has_gpus else [_PREEMPTIONS, _LOST_CPUS]

    tables = [_totals(results, columns) for columns in (waits, work) if columns]
    if by is not None:
        tables += [_groups(results, columns, by) for columns in (waits, work) if columns]
    return tables


def _totals(results: list[Fields], columns: list[_Column]) -> FigureTable:
    rows = ([result["policy"], *(each.cell(result) for each in columns)] for result in results)
    return FigureTable(["Policy", *(each.title for each in columns)], list(rows))


def _groups(results: list[Fields], columns: list[_Column], by: str) -> FigureTable:
    groups: dict[str | None, list[list[str]]] = {}
    for result in results:
        for row in result[f"{by}s"]:
            cells = [result["policy"], *(each.cell(row) for each in columns)]
            groups.setdefault(row["name"], []).append(cells)
    rows = (
        ["" if position else name or "(none)", *cells]
        for name, lines in groups.items()
        for position, cells in enumerate(lines)
    )
    return FigureTable([by.capitalize(), "Policy", *(each.title for each in columns)], list(rows))
