"""Reads the table of `--each-row`, whose columns become the first names of a sweep."""

import difflib
import math
import os
import re
from collections.abc import Iterable

from rota.model import size_limits
from rota.model.errors import Invalid, did_you_mean
from rota.model.files.csv_tables import Table, column_name
from rota.model.jobs import sweeps
from rota.protocol.options.sweep_values import MOST_AXES, Axis, check_name

# A placeholder as a user may spell it. `${HOME}` is the shell's, and `{{job}}` is escaped.
_PLACEHOLDER = re.compile(r"(?<!\$)\{([^{}]+?)(:0[0-9]{1,2})?\}")
_TOTAL = re.compile(r"((grand )?totals?|sum):?", re.IGNORECASE)
_UNIT_OR_RULE = re.compile(r":?-+:?|\([^\d,]+\)|\[[^\d,]+\]")  # `-`, `---`, `(ms)` or `[GB]`
_LIKELY_TYPO = 0.8  # how similar two names are, from 0 to 1


def columns_of(table: Table, path: str) -> list[Axis]:
    header = f"{path}:{table.header_line}"
    if len(table.titles) > MOST_AXES:
        raise Invalid(f"{header}: it has {len(table.titles)} columns, and the limit is {MOST_AXES}")
    for name, title in table.titles.items():
        try:
            check_name(name)
        except Invalid as error:
            hint = ". The first row must name the columns" if name[0].isdigit() else ""
            raise Invalid(f'{header}: the column "{title}": {error}{hint}') from None
    if not table.rows:
        raise Invalid(f"{header}: the table has a header, but no rows")
    columns = [[row.cells[name].strip() for row in table.rows] for name in table.titles]
    if _begins_with_units(columns):
        raise Invalid(
            f"{path}:{table.rows[0].line}: this looks like a row of units or a rule, and would "
            "become a task; delete it, or move it down if it is a real task"
        )
    if _ends_with_totals(columns):
        raise Invalid(
            f"{path}:{table.rows[-1].line}: this looks like a row of totals, and would become a "
            "task; delete it, or move it up if it is a real task"
        )
    return [(name, _cells(table, name, path)) for name in table.titles]


def _begins_with_units(columns: list[list[str]]) -> bool:
    """Each cell of the first row is empty, or is the only one of its column to look like a unit."""
    return len(columns[0]) > 1 and all(
        _UNIT_OR_RULE.fullmatch(first) and not any(map(_UNIT_OR_RULE.fullmatch, below))
        for first, *below in columns
        if first
    )


def _ends_with_totals(columns: list[list[str]]) -> bool:
    """The label alone does not tell, since a value such as a pooling method may be `sum`."""
    label = next(cells[-1] for cells in columns if cells[-1])
    if len(columns[0]) < 3 or not _TOTAL.fullmatch(label):
        return False
    return any(_is_sum(last, above) if last else all(above) for *above, last in columns)


def _is_sum(cell: str, above: list[str]) -> bool:
    """A spreadsheet leaves out text and empty cells, and may round the sum."""
    total, parts = _number(cell), [part for part in map(_number, above) if part]
    return total is not None and len(parts) > 1 and math.isclose(total, sum(parts), rel_tol=1e-3)


def _number(cell: str) -> float | None:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return None


def _cells(table: Table, name: str, path: str) -> list[str]:
    """The job gets each cell in UTF-8, whatever the submitter's locale is."""
    room = size_limits.WORD.maximum - len(sweeps.variable_name(name) + b"=")
    cells = []
    for row in table.rows:
        if len(cell := row.cells[name].encode()) > room:
            raise Invalid(size_limits.WORD.error_message(f"{path}:{row.line}: the cell of {name}"))
        cells.append(os.fsdecode(cell))
    return cells


def with_column_names(text: str, table: Table) -> str:
    """Rewrites `{Batch size}` and `{BATCH_SIZE}` as `{batch_size}`, if there is such a column."""

    def rewrite(found: re.Match[str]) -> str:
        name = column_name(found[1])
        if name in table.titles and found[1].lower() in (name, table.titles[name].lower()):
            return f"{{{name}{found[2] or ''}}}"
        return found[0]

    return _PLACEHOLDER.sub(rewrite, text)


def refuse_missing_columns(
    texts: Iterable[str], names: list[str], columns: list[str], unused: list[str]
) -> None:
    """Refuses a placeholder that was meant for a column, since every task would get it as text.

    Braces have other uses too, as in awk. So the placeholder must be like the name of an unused
    column, unless no column is used at all, as when a title was taken for the header.
    """
    unused_columns = [name for name in columns if name in unused]
    for found in (found for text in texts for found in _PLACEHOLDER.finditer(text)):
        is_name = re.fullmatch(r"[^\W\d][\w -]*", found[1])
        if not is_name or found[1] in (*names, *sweeps.RESERVED_NAMES, "task_number"):
            continue
        is_typo = difflib.get_close_matches(found[1].lower(), unused_columns, 1, _LIKELY_TYPO)
        if is_typo or unused_columns == columns:
            hint = did_you_mean(found[1], columns)
            raise Invalid(f"--each-row: the first row names no column {found[0]}{hint}")
