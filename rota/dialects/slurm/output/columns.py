"""Prints the tables of `sacct`, `sshare` and `sacctmgr`, which have a rule or are parsable."""

from __future__ import annotations

import re

from rota.dialects.slurm.errors import CommandError
from rota.model.terminal_text import printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence

    from rota.dialects.slurm.command_line import CommandLine

Column = tuple[str, int]  # a name and a width, which is negative for text on the left


def choose_columns(entries: Iterable[str], widths: Mapping[str, int]) -> list[Column]:
    """Takes entries such as `jobname%30`. A name may be cut short, and has any letter case."""
    columns = []
    for entry in entries:
        word, _, width = entry.partition("%")
        names = [name for name in widths if name.lower() == word.lower()]
        names += (name for name in widths if word and name.lower().startswith(word.lower()))
        if word.lower() == "all":
            names = list(widths)
        elif not names or not re.fullmatch(r"(-?[0-9]{1,4})?", width):
            raise CommandError(f'Invalid field requested: "{entry}"')
        else:
            names = names[:1]
        columns += [(name, int(width or 0) or widths[name]) for name in names]
    return columns


def print_table(
    given: CommandLine, columns: Sequence[Column], rows: Iterable[Sequence[object]]
) -> None:
    style, delimiter = given.last_of("parsable", "parsable2"), given.get("delimiter", "|")
    widths = [width for _, width in columns]

    def print_line(cells: Iterable[str]) -> None:
        if style is None:
            print("".join(map(_padded, cells, widths)))
        else:
            print(delimiter.join(cells) + (delimiter if style == "parsable" else ""))

    lines = ([printable(str(value)) for value in row] for row in rows)
    first = next(lines, None)  # If the cluster does not answer, not even a heading is printed.
    if "noheader" not in given:
        print_line(name if style else name[: abs(width)] for name, width in columns)
        if style is None:
            print_line("-" * abs(width) for width in widths)
    if first is not None:
        print_line(first)
    for line in lines:
        print_line(line)


def print_field_names(names: Iterable[str]) -> int:
    names = list(names)
    for at in range(0, len(names), 4):
        print("".join(f"{name:<20}" for name in names[at : at + 4]))
    return 0


def _padded(text: str, width: int) -> str:
    if len(text) > abs(width):
        text = text[: abs(width) - 1] + "+"
    return (text.ljust(-width) if width < 0 else text.rjust(width)) + " "
