"""Implements sweeps: arrays with one task for each combination of some parameters' values.

The first `columns` axes of a sweep are the columns of a table. They are not combined with each
other, because a task takes their values from one row.
"""

import math
import os
import re
from collections.abc import Mapping, Sequence, Sized

Axes = Sequence[tuple[str, Sequence[bytes]]]

RESERVED_NAMES = ("job", "task", "host")
SHELLS = (b"sh", b"bash", b"dash", b"ksh", b"zsh")
_PLACEHOLDER = re.compile(rb"\{(\w+)\}")
# The braces in a Python format string, as after `python -c`, are not placeholders.
_FORMAT_STRING = rb"""(?<![\w'"./-])[rR]?[fF][rR]?\\?(?P<quote>['"]).*?(?P=quote)"""
_FORMAT_STRING += rb"""|'[^']*'\.format\(|"[^"]*"\.format\("""
_ID = re.compile(rb"\{(\{(job|task)\})\}|(?<!\$)\{(job|task)\}|" + _FORMAT_STRING)
_TOKEN = re.compile(rb"""(?<![^\s;])#|\n|\$\{\w+\}|\{(\w+)\}|\\.|\$\(\(|\$\(|['"`()]""", re.DOTALL)


def task_count(axes: Sequence[tuple[str, Sized]], columns: int = 0) -> int:
    return math.prod(len(values) for _, values in axes[max(columns - 1, 0) :])


def values_of_task(axes: Axes, task: int, columns: int = 0) -> dict[str, bytes]:
    """Returns one task's parameters. Tasks count from 1, and the last axis changes fastest."""
    found, rest = {}, task - 1
    for name, values in reversed(axes[columns:]):
        rest, index = divmod(rest, len(values))
        found[name] = values[index]
    for name, values in reversed(axes[:columns]):
        found[name] = values[rest]
    return dict(reversed(found.items()))


def variable_name(name: str) -> bytes:
    return b"ROTA_SWEEP_" + name.upper().encode()


def fill_ids(words: Sequence[bytes], job: int, task: int | None) -> list[bytes]:
    """Fills in {job}, and in an array {task}. {{job}} stands for the literal text {job}."""
    ids = {b"job": job, b"task": task}

    def fill(found: "re.Match[bytes]") -> bytes:
        if (number := ids.get(found[2] or found[3])) is None:
            return found[0]
        return found[1] or b"%d" % number

    return [_ID.sub(fill, word) for word in words]


def fill_values(words: Sequence[bytes], values: Mapping[str, bytes]) -> list[bytes]:
    """Fills in the values. A value stays within its word, and is not expanded any further."""

    def fill(word: bytes) -> bytes:
        return _PLACEHOLDER.sub(lambda found: values.get(found[1].decode(), found[0]), word)

    return list(map(fill, words))


def command_lengths(words: Sequence[bytes], values: Mapping[str, bytes]) -> list[int]:
    """Returns the lengths of the words of `command_for` without building them: they may be huge."""
    growth = {name.encode(): len(value) - len(name) - 2 for name, value in values.items()}
    found = [
        len(word) + sum(growth.get(name, 0) for name in _PLACEHOLDER.findall(word))
        for word in words
    ]
    if (at := shell_line_index(words)) is not None:
        found[at] = len(_with_shell_variables(words[at], values))
    return found


def command_for(words: Sequence[bytes], values: Mapping[str, bytes]) -> list[bytes]:
    """Returns a task's command. A shell line gets variables, so that no value is run as code."""
    command = fill_values(words, values)
    if (at := shell_line_index(words)) is not None:
        command[at] = _with_shell_variables(words[at], values)
    return command


def shell_line_index(words: Sequence[bytes]) -> int | None:
    """Returns the index of the line in `sh -c LINE`, which is the shell's first operand."""
    for shell in (at for at, word in enumerate(words) if os.path.basename(word) in SHELLS):
        at, has_line = shell + 1, False
        while at < len(words) and words[at].startswith((b"-", b"+")):
            is_long = words[at].startswith(b"--")
            has_line = has_line or (not is_long and b"c" in words[at])
            takes_value = words[at].endswith((b"file",) if is_long else (b"o", b"O"))
            at += 2 if takes_value else 1
        if has_line and at < len(words):
            return at
    return None


def _with_shell_variables(line: bytes, values: Mapping[str, bytes]) -> bytes:
    """Replaces each placeholder by its variable, quoted to suit the place where it stands."""
    opened: list[bytes] = []  # the quotes, brackets and comment that are open at this point

    def follow(token: bytes) -> None:
        inside = opened[-1] if opened else b""
        if inside in (b"'", b"#"):
            if token.endswith(b"'" if inside == b"'" else b"\n"):
                opened.pop()
        elif token == inside and token in b'"`':
            opened.pop()
        elif token == b"$((":
            opened.extend([token, token])
        elif token in (b"$(", b"`", b'"') or (token in b"'(#" and inside != b'"'):
            opened.append(token)
        elif token == b")" and inside.endswith(b"("):
            opened.pop()

    def replace(found: "re.Match[bytes]") -> bytes:
        if found[1] is None or (name := found[1].decode()) not in values:
            follow(found[0])
            return found[0]
        reference, inside = b"${%s}" % variable_name(name), opened[-1] if opened else b""
        if inside == b'"' or b"$((" in opened:
            return reference
        return (b"'\"%s\"'" if inside == b"'" else b'"%s"') % reference

    return _TOKEN.sub(replace, line)
