"""Lays out the tasks of `rota results` as one table, for the terminal or as CSV."""

import json
from collections.abc import Iterable

from rota.cli.output import export
from rota.cli.output.tables import shorten, table
from rota.client.record import Fields
from rota.model.units import format_duration

_FIXED = ("id", "state", "exit_code", "run_seconds", "message")
_WIDEST_CELL = 60


def result_table(tasks: list[Fields]) -> str:
    values, results, rows = _flatten(tasks)
    has_notes = any(row["message"] for row in rows)
    lines = (
        (
            row["id"],
            *(_terminal_cell(row[name]) for name in values),
            row["state"],
            _terminal_cell(row["exit_code"]),
            "-" if row["run_seconds"] is None else format_duration(row["run_seconds"]),
            *(_terminal_cell(row[name]) for name in results),
            *([row["message"] or ""] if has_notes else []),
        )
        for row in rows
    )
    titles = (">ID", *values, "STATE", ">EXIT", ">TIME", *map(_terminal_title, results))
    return table((*titles, "NOTE") if has_notes else titles, lines)


def result_csv(tasks: list[Fields]) -> str:
    values, results, rows = _flatten(tasks)
    columns = ("id", *values, "state", "exit_code", "run_seconds", *results, "message")
    return export.csv_text(rows, columns)


def _flatten(tasks: list[Fields]) -> tuple[list[str], list[str], list[Fields]]:
    """Returns the titles of the columns of values and of results, and each task's cells.

    A result that is an object has a column for each key. Any other is in the column `result`.
    """
    objects = [task["result"] for task in tasks if isinstance(task["result"], dict)]
    others = [task for task in tasks if not isinstance(task["result"], dict | None)]
    taken = {*_FIXED, "result"}
    values = _titles((task["parameters"] for task in tasks), "parameters", taken)
    keys = _titles(objects, "result", taken)

    rows = []
    for task in tasks:
        is_object = isinstance(result := task["result"], dict)
        row = {name: task[name] for name in _FIXED} | {"result": None if is_object else result}
        row |= {title: task["parameters"][name] for name, title in values.items()}
        row |= {title: result.get(key) if is_object else None for key, title in keys.items()}
        rows.append({title: _flat_cell(cell) for title, cell in row.items()})
    plain = ["result"] if others or not keys else []
    return list(values.values()), [*keys.values(), *plain], rows


def _titles(mappings: Iterable[Fields], prefix: str, taken: set[str]) -> dict[str, str]:
    """Gives each key a title, with the prefix if the key is taken, and adds it to `taken`."""
    titles = {}
    for key in dict.fromkeys(key for mapping in mappings for key in mapping):
        title = key
        while title in taken:
            title = f"{prefix}.{title}"
        taken.add(title)
        titles[key] = title
    return titles


def _flat_cell(value: object) -> object:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list | bool) else value


def _terminal_title(key: str) -> str:
    """A key such as `>0.5` is quoted, since a table takes a leading `>` for its alignment."""
    title = f'"{key}"' if key.startswith(">") else key
    return "RESULT" if key == "result" else shorten(title, 40)


def _terminal_cell(value: object) -> str:
    return "-" if value is None else shorten(str(value), _WIDEST_CELL)
