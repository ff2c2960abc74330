"""Turns `--sweep` and `--each-line` into an array job."""

import os
import sys
from collections.abc import Sequence
from typing import Any

from rota.model import size_limits
from rota.model.errors import Invalid
from rota.model.files import text_encoding
from rota.model.jobs import sweeps
from rota.protocol.options.sweep_values import Axis
from rota.protocol.options.table import flag

_WITH_PLACEHOLDERS = ("stdout", "stderr", "stage_in", "stage_out", "env")
_SAME_FOR_ALL_TASKS = ("name", "container", "class_path", "project", "queue")


def expand_into_array(options: dict[str, Any], command: Sequence[str], script: bytes) -> list[str]:
    """Sets `array` and the axes of `sweep` in the options. Returns notes for the submitter."""
    axes: list[Axis] = list(options.pop("sweep", ()))
    if (path := options.pop("each_line", None)) is not None:
        axes.insert(0, ("line", _lines(path)))
    if "array" in options:
        raise Invalid("--sweep and --each-line make the array, so they cannot go with --array")

    names, notes = [name.upper() for name, _ in axes], []
    text = " ".join([*command, os.fsdecode(script)])
    at = sweeps.shell_line_index(list(map(os.fsencode, command)))
    line = "" if at is None else command[at]
    for name, _ in axes:
        variable = sweeps.variable_name(name).decode()
        if names.count(name.upper()) > 1:
            raise Invalid(f"--sweep: {name} is given twice; put all its values in one list")
        for option in _SAME_FOR_ALL_TASKS:
            if f"{{{name}}}" in str(options.get(option)):
                raise Invalid(f"{flag(option)} is shared by all tasks; it cannot have {{{name}}}")
        if f"{{{name}}}" in line.partition("<<")[2]:
            raise Invalid(f"after << in a shell line, write ${variable} in place of {{{name}}}")
        places = [*command, *(str(options.get(each)) for each in _WITH_PLACEHOLDERS)]
        if not any(f"{{{name}}}" in place for place in places) and variable not in text:
            notes.append(f"the command has no {{{name}}}, so it can read only ${variable}")

    count = sweeps.task_count(axes)  # type: ignore[arg-type]
    size_limits.SWEEP.check(count, f"a sweep of {count:,} tasks")
    options |= {"array": f"1-{count}", "sweep": axes}
    return notes


def _lines(path: str) -> list[str]:
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
            content = file.read(size_limits.LIST_FILE.maximum + 1)
    except OSError as error:
        raise Invalid(f"--each-line: cannot read {path}: {error.strerror}") from None
    size_limits.LIST_FILE.check(len(content), f"--each-line: {path}")
    # The output of `find -print0` starts like UTF-16 without a byte-order mark, but has no lines.
    is_print0 = text_encoding.detect_encoding(content).endswith("-le") and b"\n" not in content
    if is_print0 or b"\0" in (content := text_encoding.as_utf8(content, path)):
        raise Invalid(f"--each-line: {path} is not text, since it has a NUL character")
    if not content.strip():
        raise Invalid(f"--each-line: {path} has no lines")
    return [os.fsdecode(line.strip()) for line in content.splitlines() if line.strip()]
