"""Reads the table of `--each-row`, whose columns become the first names of a sweep."""

import difflib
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
    return [(name, _cells(table, name, path)) for name in table.titles]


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
