"""Turns `--sweep`, `--each-line` and `--each-row` into an array job."""

import os
import sys
from typing import Any

from rota.client.submit import each_row
from rota.command_server import own_process
from rota.model import size_limits
from rota.model.errors import Invalid
from rota.model.files import csv_tables, text_encoding
from rota.model.jobs import sweeps
from rota.protocol.options.sweep_values import Axis
from rota.protocol.options.table import flag

_WITH_PLACEHOLDERS = ("stdout", "stderr", "stage_in", "stage_out", "env")
_SAME_FOR_ALL_TASKS = ("name", "container", "class_path", "project", "queue")


def expand_into_array(options: dict[str, Any], command: list[str], script: bytes) -> list[str]:
    """Sets `array`, `sweep` and `table_columns` in the options. Returns notes for the submitter.

    The placeholders of a table's columns are given their usual spelling, in `command` too.
    """
    if "array" in options:
        given = next(name for name in ("each_row", "each_line", "sweep") if name in options)
        raise Invalid(f"{flag(given)} makes the array, so it cannot go with --array")
    columns = _columns(options, command) if "each_row" in options else []
    axes: list[Axis] = list(options.pop("sweep", ()))
    if (path := options.pop("each_line", None)) is not None:
        axes.insert(0, ("line", _lines(path)))
    axes = columns + axes

    names = [name for name, _ in axes]
    _check_names(names, len(columns), options, command)
    places = [*command, *(str(options.get(each)) for each in _WITH_PLACEHOLDERS)]
    text = " ".join([*command, os.fsdecode(script)])
    unused = [
        name
        for name in names
        if not any(f"{{{name}}}" in place for place in places) and _variable(name) not in text
    ]
    if columns:
        each_row.refuse_missing_columns(places, names, names[: len(columns)], unused)

    count = sweeps.task_count(axes, len(columns))
    size_limits.SWEEP.check(count, f"a sweep of {count:,} tasks")
    options |= {"array": f"1-{count}", "sweep": axes}
    if columns:
        options["table_columns"] = len(columns)
    if not unused:
        return []
    placeholders = " or ".join(f"{{{name}}}" for name in unused)
    variables = " and ".join(f"${_variable(name)}" for name in unused)
    return [f"the command has no {placeholders}, so it can read only {variables}"]


def _variable(name: str) -> str:
    return sweeps.variable_name(name).decode()


def _check_names(
    names: list[str], columns: int, options: dict[str, Any], command: list[str]
) -> None:
    variables = list(map(_variable, names))
    at = sweeps.shell_line_index(list(map(os.fsencode, command)))
    line = "" if at is None else command[at]
    for position, (name, variable) in enumerate(zip(names, variables, strict=True)):
        if variables.count(variable) > 1 and position < columns:
            raise Invalid(f"--each-row has a column {name}, so no other option can have that name")
        if variables.count(variable) > 1:
            raise Invalid(f"--sweep: {name} is given twice; put all its values in one list")
        for option in _SAME_FOR_ALL_TASKS:
            if f"{{{name}}}" in str(options.get(option)):
                raise Invalid(f"{flag(option)} is shared by all tasks; it cannot have {{{name}}}")
        if f"{{{name}}}" in line.partition("<<")[2]:
            raise Invalid(f"after << in a shell line, write ${variable} in place of {{{name}}}")


def _columns(options: dict[str, Any], command: list[str]) -> list[Axis]:
    path = options.pop("each_row")
    table = csv_tables.parse_table(_read("--each-row", path), path)
    columns = each_row.columns_of(table, path)

    def respelt(value: Any) -> Any:
        if isinstance(value, str):
            return each_row.with_column_names(value, table)
        return list(map(respelt, value))

    command[:] = respelt(command)
    for name in options.keys() & {*_WITH_PLACEHOLDERS, *_SAME_FOR_ALL_TASKS}:
        options[name] = respelt(options[name])
    return columns


def _lines(path: str) -> list[str]:
    content = _read("--each-line", path)
    # The output of `find -print0` starts like UTF-16 without a byte-order mark, but has no lines.
    is_print0 = text_encoding.detect_encoding(content).endswith("-le") and b"\n" not in content
    if is_print0 or b"\0" in (content := text_encoding.as_utf8(content, path)):
        raise Invalid(f"--each-line: {path} is not text, since it has a NUL character")
    if not content.strip():
        raise Invalid(f"--each-line: {path} has no lines")
    return [os.fsdecode(line.strip()) for line in content.splitlines() if line.strip()]


def _read(option: str, path: str) -> bytes:
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
            own_process.leave_server_if_terminal(file)
            content = file.read(size_limits.LIST_FILE.maximum + 1)
    except OSError as error:
        raise Invalid(f"{option}: cannot read {path}: {error.strerror}") from None
    size_limits.LIST_FILE.check(len(content), f"{option}: {path}")
    return content
