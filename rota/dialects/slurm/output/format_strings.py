"""Prints and sorts rows by the `--format`, `--Format` and `--sort` of `squeue` and `sinfo`."""

from __future__ import annotations

import os
import re

from rota.dialects.slurm.errors import CommandError
from rota.model.terminal_text import all_printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Sequence
    from typing import Any

    from rota.dialects.slurm.command_line import CommandLine

_FITTED = -1  # the width `#`, which fits the longest value
_LEAST_FITTED, _WIDEST = 9, 10_000


class Field:
    """`names` has the letter for --format, if any, and then the names for --Format."""

    def __init__(
        self,
        names: str,
        heading: str,
        value: Callable[[Any], object],
        key: Callable[[Any], Any] | None = None,
    ) -> None:
        self.names, self.heading, self.value = names.split(), heading, value
        self.key = key or (lambda row: natural_key(str(value(row))))  # for sorting
        self.is_same_for_lookalikes = False


class _Rows:
    """Works out a field for all rows at once, which is much faster than going row by row.

    A row that has an `original` is a lookalike of that row (see `JobRow.lookalike`), and takes its
    result for a field that is the same for both.
    """

    def __init__(self, rows: Sequence[Any]) -> None:
        self._rows = rows
        self._originals = [getattr(row, "original", None) or row for row in self._rows]

    def keys(self, field: Field) -> list[Any]:
        return self._apply(field, lambda rows: map(field.key, rows))

    def texts(self, field: Field) -> list[str]:
        return self._apply(field, lambda rows: all_printable([*map(str, map(field.value, rows))]))

    def _apply(self, field: Field, work: Callable[[Sequence[Any]], Iterable[Any]]) -> list[Any]:
        if not field.is_same_for_lookalikes:
            return list(work(self._rows))
        distinct = list(set(self._originals))
        results = dict(zip(distinct, work(distinct), strict=True))
        return list(map(results.__getitem__, self._originals))


class Column:
    def __init__(self, field: Field, width: int, is_right: bool, suffix: str) -> None:
        self.field, self.is_right, self.suffix = field, is_right, suffix
        self.width = min(width, _WIDEST)

    def layout(self, texts: list[str]) -> str:
        """Returns this column's part of a line, as a format for the `%` operator."""
        width = max([_LEAST_FITTED, *map(len, texts)]) if self.width == _FITTED else self.width
        size = f"{'' if self.is_right else '-'}{width}.{width}" if width else ""
        return f"%{size}s{self.suffix.replace('%', '%%')}"


class Format:
    def __init__(self, fields: Sequence[Field], subject: str) -> None:
        """`subject` is what the rows are, for messages."""
        self._fields, self._subject = fields, subject
        self._by_name = {name: field for field in fields for name in field.names}
        self._prefix = ""
        self.columns: list[Column] = []

    def choose(self, given: CommandLine, default: str, *, is_default_asked_for: bool) -> Format:
        """The command line counts most, then the command's variables, and then the default."""
        variable = f"{given.command.upper()}_FORMAT"
        if option := given.last_of("format", "Format"):
            return (
                self.by_letters(given[option])
                if option == "format"
                else self.by_names(given[option])
            )
        if not is_default_asked_for and os.environ.get(variable):
            return self.by_letters(os.environ[variable])
        if not is_default_asked_for and os.environ.get(f"{variable}2"):
            return self.by_names(os.environ[f"{variable}2"])
        return self.by_letters(default)

    def by_letters(self, text: str) -> Format:
        """Reads a format such as `%.18i %j`."""
        if text.lower() == "%all":
            letters = (field.names[0] for field in self._fields if len(field.names[0]) == 1)
            text = "|".join(f"%{letter}" for letter in letters)
        for found in re.finditer(r"%%|%(\.?)(#|-?[0-9]{0,9})(.?)|[^%]+", text, re.DOTALL):
            if found[3] is not None:
                width = _FITTED if found[2] == "#" else int(found[2]) if found[2].isdigit() else 0
                self.columns.append(Column(self._field(found[3]), width, bool(found[1]), ""))
            elif self.columns:
                self.columns[-1].suffix += found[0].replace("%%", "%")
            else:
                self._prefix += found[0].replace("%%", "%")
        return self

    def by_names(self, text: str) -> Format:
        """Reads a format such as `jobid:.10,name:|`."""
        for entry in filter(None, text.split(",")):
            name, colon, rest = entry.partition(":")
            size = re.match(r"(\.?)([0-9]{0,9})", rest)
            assert size is not None
            width = int(size[2] or 0) if colon else 20
            field = self._field(name.strip(), is_long=True)
            self.columns.append(Column(field, width, bool(size[1]), rest[size.end() :]))
        return self

    def _field(self, name: str, *, is_long: bool = False) -> Field:
        field = self._by_name.get(name.lower() if is_long else name)
        if field is None or (is_long and len(name) == 1):
            raise CommandError(f"Invalid {self._subject} format specification: {name or '%'}")
        return field

    def uses(self, names: Iterable[str]) -> bool:
        used = {name for column in self.columns for name in column.field.names}
        return not used.isdisjoint(names)

    def sort(self, rows: list[Any], order: str) -> None:
        """Takes an order such as `P,t,-p`. Rows that are equal in it keep their order."""
        values, positions = _Rows(rows), list(range(len(rows)))
        for entry in reversed(re.findall(r"[+-]?[^,+\s-]+", order)):
            name = entry.lstrip("+-")
            fields = [self._by_name.get(name) or self._by_name.get(name.lower())]
            if fields == [None] or len(name) == 1:
                fields = [self._by_name.get(letter) for letter in name]
            for field in reversed(fields):
                if field is None:
                    raise CommandError(f"Invalid sort specification: {name}")
                positions.sort(key=values.keys(field).__getitem__, reverse=entry.startswith("-"))
        rows[:] = [rows[position] for position in positions]

    def print(self, rows: Sequence[Any], *, with_heading: bool) -> None:
        values = _Rows(rows)
        texts = [values.texts(column.field) for column in self.columns]
        parts = map(Column.layout, self.columns, texts)
        layout = "".join([self._prefix.replace("%", "%%"), *parts, "\n"])
        lines = [tuple(column.field.heading for column in self.columns)] if with_heading else []
        lines += zip(*texts, strict=True) if texts else [()] * len(rows)
        print("".join(map(layout.__mod__, lines)), end="")


def natural_key(text: str) -> list[str | int]:
    """Sorts `node9` before `node10`."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split("([0-9]+)", text))]
