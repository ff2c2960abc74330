"""Rows as CSV."""

import csv
from collections.abc import Mapping, Sequence
from io import StringIO

from rota.views.text import printable


def csv_text(rows: Sequence[Mapping[str, object]]) -> str:
    """The columns are the fields of the JSON."""
    writer = csv.writer(text := StringIO(), lineterminator="\n")
    writer.writerows(list(row) for row in rows[:1])
    writer.writerows(map(_cell, row.values()) for row in rows)
    return text.getvalue()


def _cell(value: object) -> object:
    """An apostrophe keeps a spreadsheet from taking text for a formula."""
    if isinstance(value, list):
        value = " ".join(value)
    if not isinstance(value, str):
        return value
    return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + printable(value)
