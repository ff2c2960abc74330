"""`--sweep` and `--each-line`, on the submitter's side."""

import csv
import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rota.model import size_limits
from rota.model.errors import Invalid
from rota.model.files import text_encoding
from rota.model.jobs import sweeps
from rota.protocol.options.table import flag

Axis = tuple[str, list[str]]

_WITH_PLACEHOLDERS = ("stdout", "stderr", "stage_in", "stage_out", "env")
_SAME_FOR_ALL_TASKS = ("name", "container", "class_path", "project", "queue")


def read_axes(value: object) -> list[Axis]:
    """`lr=0.1,0.01`, a list of those, or a mapping of names to values."""
    if isinstance(value, Mapping):
        return [_axis(str(name), values) for name, values in value.items()]
    texts = value if isinstance(value, list | tuple) else [value]
    return [_axis(*_split(str(text))) for text in texts]


def _split(text: str) -> tuple[str, list[str]]:
    name, _, values = text.partition("=")
    try:
        (row,) = csv.reader([values], skipinitialspace=True, strict=True)
    except csv.Error:
        raise Invalid(f'cannot read "{text}"; put a value with a comma in double quotes') from None
    if not row:
        raise Invalid(f'"{text}" has no values; write it as NAME=A,B')
    if "" in row and '""' not in values:
        raise Invalid(f'"{text}" has an empty value; write "" if that is meant')
    quoted = re.findall(r'"([^"]*)"', values)
    for value in (each for each in row if each not in quoted and _looks_like_a_range(each)):
        raise Invalid(
            f"{name}={value} could be a range or one value. For a range, list the values, as "
            f"{name}=$(seq -s, 1 3) does, or use --array. For one value, write '{name}=\"{value}\"'"
        )
    return name, row


def _looks_like_a_range(value: str) -> bool:
    ends = re.fullmatch(r"(\d{1,9})(?:-|\.\.)(\d{1,9})(:\d+)?", value)
    return ends is not None and int(ends[1]) < int(ends[2])


def _axis(name: str, values: object) -> Axis:
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) or name in ("job", "task", "host"):
        raise Invalid(
            f'"{name}" cannot be a name; use letters, digits and _, but not job, task or host'
        )
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise Invalid(f"expected a list of values for {name}, not {values!r}")
    texts = [os.fsdecode(each) if isinstance(each, bytes) else str(each) for each in values]
    if not texts or any("\0" in text for text in texts):
        raise Invalid(f"{name} needs at least one value, and none may have a NUL character")
    return name, texts


def settle(options: dict[str, Any], command: Sequence[str], script: bytes) -> list[str]:
    """Turn the options into an array with its axes. Gives notes for the submitter."""
    axes: list[Axis] = list(options.pop("sweep", ()))
    if (path := options.pop("each_line", None)) is not None:
        axes.insert(0, ("line", _lines(path)))
    if "array" in options:
        raise Invalid("--sweep and --each-line make the array, so they cannot go with --array")

    names, notes = [name.upper() for name, _ in axes], []
    text = " ".join([*command, os.fsdecode(script)])
    at = sweeps.line_among(list(map(os.fsencode, command)))
    line = "" if at is None else command[at]
    for name, _ in axes:
        variable = sweeps.variable(name).decode()
        if names.count(name.upper()) > 1:
            raise Invalid(f"--sweep: {name} is given twice; put all its values in one list")
        for option in _SAME_FOR_ALL_TASKS:
            if f"{{{name}}}" in str(options.get(option)):
                raise Invalid(f"{flag(option)} holds for all tasks, so it cannot have {{{name}}}")
        if f"{{{name}}}" in line.partition("<<")[2]:
            raise Invalid(f"after << in a shell line, write ${variable} in place of {{{name}}}")
        places = [*command, *(str(options.get(each)) for each in _WITH_PLACEHOLDERS)]
        if not any(f"{{{name}}}" in place for place in places) and variable not in text:
            notes.append(f"the command has no {{{name}}}, so only ${variable} tells it the value")

    count = sweeps.size(axes)  # type: ignore[arg-type]
    size_limits.SWEEP.check(count, f"a sweep of {count:,} tasks")
    options |= {"array": f"1-{count}", "sweep": axes}
    return notes


def _lines(path: str) -> list[str]:
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
            content = file.read(size_limits.LIST_FILE.most + 1)
    except OSError as error:
        raise Invalid(f"--each-line: cannot read {path}: {error.strerror}") from None
    size_limits.LIST_FILE.check(len(content), f"--each-line: {path}")
    if b"\0" in (content := text_encoding.recode(content, path)):
        raise Invalid(f"--each-line: {path} is not text, since it has a NUL character")
    lines = content.splitlines()
    if not (found := [os.fsdecode(line.strip()) for line in lines if line.strip()]):
        raise Invalid(f"--each-line: {path} has no lines")
    return found
