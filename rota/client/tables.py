"""Shows lists and records as HTML tables in a Jupyter notebook."""

from __future__ import annotations

from rota.model.units import format_duration, format_moment, format_size

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence
    from typing import Any

_MOST_ROWS = 100
_JOB_COLUMNS = (
    "id", "name", "user", "project", "state", "cpus", "total_gpus", "hosts", "started_at",
    "cpu_seconds", "max_rss", "message",
)  # fmt: skip
_IF_USED = ("project", "total_gpus")


class Rows(list["Any"]):
    """A list that a notebook shows as a table."""

    def _repr_html_(self) -> str:
        shown = [each.record() if hasattr(each, "record") else each for each in self[:_MOST_ROWS]]
        if not shown:
            return "<p>none</p>"
        are_jobs = all(key in shown[0] for key in _JOB_COLUMNS)
        keys = _JOB_COLUMNS if are_jobs else [key for key in shown[0] if _is_short(shown, key)]
        keys = [key for key in keys if key not in _IF_USED or any(row.get(key) for row in shown)]
        rest = f"<p>and {len(self) - len(shown):,} more</p>" if len(self) > len(shown) else ""
        return _table(keys, ([_cell(key, row.get(key)) for key in keys] for row in shown)) + rest


def record_html(record: Mapping[str, Any]) -> str:
    pairs = ((key, _cell(key, value)) for key, value in record.items() if _is_short([record], key))
    return _table((), (pair for pair in pairs if pair[1]))


def _is_short(rows: Sequence[Mapping[str, Any]], key: str) -> bool:
    return all(len(repr(row.get(key))) < 120 or isinstance(row.get(key), str) for row in rows)


def _cell(key: str, value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name}: {each}" for name, each in value.items() if each)
    if isinstance(value, list):
        return " ".join(map(str, value))
    if not isinstance(value, int | float) or isinstance(value, bool):
        return "" if value is None else str(value)
    if key.endswith("efficiency"):
        return f"{value:.0%}"
    if key.endswith("_at"):
        return format_moment(value)
    if key.endswith("_seconds") or key == "time_limit":
        return format_duration(value)
    return format_size(value) if key.startswith(("memory", "max_rss")) else f"{value:.8g}"


def _table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    from html import escape

    def line(tag: str, cells: Sequence[str]) -> str:
        # Without the class, Jupyter takes text between dollar signs for mathematics.
        start = f'<{tag} class="mathjax_ignore tex2jax_ignore" style="text-align: left">'
        return f"<tr>{''.join(f'{start}{escape(cell)}</{tag}>' for cell in cells)}</tr>"

    head = line("th", titles) if titles else ""
    table = f"<table>{head}{''.join(line('td', row) for row in rows)}</table>"
    return table.encode(errors="backslashreplace").decode()  # A path need not be valid UTF-8.
