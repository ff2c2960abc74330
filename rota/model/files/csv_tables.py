"""Reads a table with a header row, as spreadsheets and people save it. Every cell stays text."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from rota.model.errors import Invalid
from rota.model.files import text_encoding
from rota.model.units import format_size, plural

_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "vertical bars"}
_NO_SEPARATOR = "\0"  # for a table with one column; the text never has this character
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_SAMPLE_ROWS = 100
_TITLE_HINT = "The first row must name the columns, so delete any title above it"

_Record = tuple[int, list[str]]  # the line on which a row starts, and its cells


class Row(NamedTuple):
    line: int  # where the row starts in the file, from 1
    cells: dict[str, str]  # by the name of the column, and not stripped of spaces


class Table(NamedTuple):
    header_line: int
    titles: dict[str, str]  # the name of each column, in order, and its title as it was written
    rows: list[Row]


def column_name(title: str) -> str:
    """`GPU type` and `gpu-type` are both `gpu_type`."""
    return "_".join(re.findall(r"\w+", title)).lower()


def read_table(path: str, max_bytes: int = 1 << 30) -> Table:
    try:
        with open(path, "rb") as file:
            content = file.read(max_bytes + 1)
    except OSError as error:
        raise Invalid(f"cannot read {path}: {error.strerror}") from None
    if len(content) > max_bytes:
        raise Invalid(f"{path} is larger than {format_size(max_bytes)}; split it")
    return parse_table(content, path)


def parse_table(content: bytes, name: str) -> Table:
    """`name` is the file's name, for messages. Empty rows and empty columns are left out."""
    text = _text(content, name)
    if declared := re.match(r'"?sep=([^"\n])"?\n', text, re.IGNORECASE):  # Excel's convention
        separator, text = declared[1], "\n" + text[declared.end() :]
    else:
        separator = _find_separator(text, name)

    # Spaces after a separator belong to the cell, unless the header is typed that way too.
    header = _sample(text, separator)[:1]
    is_spaced = any(title.startswith(" ") for _, titles in header for title in titles[1:])
    records = list(_records(text, name, separator, is_spaced))
    if not records:
        raise Invalid(f"{name} is empty; its first row must name the columns")

    titles = _titles(records, name)
    names = {position: column_name(title) for position, title in titles.items()}
    width = max(names) + 1
    rows: list[Row] = []
    for line, cells in records[1:]:
        if len(cells) < width or any(cell.strip() for cell in cells[width:]):
            hint = "Put a cell that has the separator in double quotes"
            if len(cells) < width:
                hint = "Keep the separator of a cell that is empty"
            raise Invalid(
                f"{name}:{line}: the header on line {records[0][0]} has {plural(width, 'column')}, "
                f"but this row has {len(cells)}. {hint if rows or width > 1 else _TITLE_HINT}"
            )
        rows.append(Row(line, {column: cells[position] for position, column in names.items()}))
    return Table(records[0][0], {names[position]: titles[position] for position in names}, rows)


def _text(content: bytes, name: str) -> str:
    if content.startswith(_WORKBOOK_SIGNATURES):
        raise Invalid(f"{name} is a workbook or an archive, not text; save the table as CSV")
    text = text_encoding.decode(content, name).replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise Invalid(f"{name}:{line}: a table cannot have a NUL character")
    if fence := re.match(r"(\s*)```", text):
        line = fence[1].count("\n") + 1
        raise Invalid(f"{name}:{line}: this line is a Markdown fence; delete it and its partner")
    return text


def _records(
    text: str, name: str, separator: str, is_spaced: bool = False, strict: bool = True
) -> Iterator[_Record]:
    reader = csv.reader(
        io.StringIO(text), delimiter=separator, skipinitialspace=is_spaced, strict=strict
    )
    line = 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        if not strict:
            return
        problem = "a double quote does not enclose a whole cell"
        if "field limit" in str(error):
            problem = f"a cell is over {csv.field_size_limit():,} characters long, or never closed"
        raise Invalid(
            f'{name}:{line}: {problem}. A cell with quotes is written as "say ""hello"""'
        ) from None


def _sample(text: str, separator: str) -> list[_Record]:
    return list(islice(_records(text, "", separator, strict=False), _SAMPLE_ROWS))


def _find_separator(text: str, name: str) -> str:
    """It is the one in the header. If the header has several, the rows must agree with one."""
    samples = {separator: _sample(text, separator) for separator in _SEPARATORS}
    # An empty row such as `;;` looks like a header if it is read with another separator.
    header_line = max((rows[0][0] for rows in samples.values() if rows), default=1)
    widths = {
        separator: [len(cells) for line, cells in rows if line >= header_line]
        for separator, rows in samples.items()
    }
    in_header = [each for each in widths if widths[each] and widths[each][0] > 1]
    if not in_header:
        for rows in samples.values():
            _refuse_title(rows, name)
        return _NO_SEPARATOR

    fitting = [each for each in in_header if len(set(widths[each])) == 1]
    if len(fitting) > 1:
        first, second = (_SEPARATORS[each] for each in fitting[:2])
        raise Invalid(
            f"{name}:{header_line}: the columns could be separated by {first} or by {second}; "
            "take one of them out of the names of the columns"
        )
    return max(fitting or in_header, key=lambda each: widths[each][0])


def _refuse_title(rows: list[_Record], name: str) -> None:
    """A title above a table must not be taken for the header of a table with one column."""
    start = next((index for index, (_, cells) in enumerate(rows) if len(cells) > 1), len(rows))
    if len(rest := rows[start:]) < 2 or len({len(cells) for _, cells in rest}) > 1:
        return
    line, cells = rest[0]
    if not any(cell.strip()[:1].isdigit() for cell in cells):
        raise Invalid(
            f"{name}:{line}: this row has {len(cells)} columns, but line {rows[0][0]} names only "
            f"one. {_TITLE_HINT}. If there is one column, put its cells in double quotes"
        )


def _titles(records: list[_Record], name: str) -> dict[int, str]:
    """Returns the title of each column that has one, by its position."""
    (line, header), *rows = records
    last = max(position for position, title in enumerate(header) if title.strip())
    titles: dict[int, str] = {}
    positions: dict[str, int] = {}
    for position, title in enumerate(map(str.strip, header[: last + 1])):
        if not title and not any("".join(row[position : position + 1]).strip() for _, row in rows):
            continue
        if not title and position == 0:  # pandas and R write the labels of the rows like this.
            title = "index"
        if not (column := column_name(title)):
            raise Invalid(f"{name}:{line}: column {position + 1} has no name. {_TITLE_HINT}")
        if (first := positions.setdefault(column, position)) != position:
            raise Invalid(
                f'{name}:{line}: columns {first + 1} and {position + 1} are both named "{column}", '
                "since letter case and punctuation do not count; rename one of them"
            )
        titles[position] = title
    return titles
