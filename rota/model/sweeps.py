"""An array whose tasks are all the combinations of some values."""

import math
import os
import re
from collections.abc import Mapping, Sequence

Axes = Sequence[tuple[str, Sequence[bytes]]]

_SHELLS = (b"sh", b"bash", b"dash", b"ksh", b"zsh")
_TOKEN = re.compile(rb"""\$\{\w+\}|\{(\w+)\}|\\.|\$\(\(|\$\(|['"`()]""", re.DOTALL)


def size(axes: Axes) -> int:
    return math.prod(len(values) for _, values in axes)


def values_of(axes: Axes, task: int) -> dict[str, bytes]:
    """Tasks count from 1, and the last axis changes fastest."""
    found, rest = {}, task - 1
    for name, values in reversed(axes):
        rest, place = divmod(rest, len(values))
        found[name] = values[place]
    return dict(reversed(found.items()))


def variable(name: str) -> bytes:
    return b"ROTA_SWEEP_" + name.upper().encode()


def filled(words: Sequence[bytes], values: Mapping[str, bytes]) -> list[bytes]:
    """A value stays inside its word, and is never looked at again."""

    def fill(word: bytes) -> bytes:
        return re.sub(rb"\{(\w+)\}", lambda found: values.get(found[1].decode(), found[0]), word)

    return list(map(fill, words))


def command_for(words: Sequence[bytes], values: Mapping[str, bytes]) -> list[bytes]:
    """In a line for a shell, a placeholder becomes its variable, so that no value is ever code."""
    command, has_shell = filled(words, values), False
    for at, word in enumerate(words[:-1]):
        has_shell = has_shell or os.path.basename(word) in _SHELLS
        if has_shell and re.fullmatch(rb"-[a-z]*c[a-z]*", word):
            command[at + 1] = _with_variables(words[at + 1], values)
            break
        has_shell = has_shell and not word.endswith(b".sh")
    return command


def _with_variables(line: bytes, values: Mapping[str, bytes]) -> bytes:
    opened: list[bytes] = []

    def follow(token: bytes) -> None:
        inside = opened[-1] if opened else b""
        if inside == b"'":
            del opened[len(opened) - token.endswith(b"'") :]
        elif token == inside and token in b'"`':
            opened.pop()
        elif token == b"$((":
            opened.extend([token, token])
        elif token in (b"$(", b"`", b'"') or (token in b"'(" and inside != b'"'):
            opened.append(token)
        elif token == b")" and inside.endswith(b"("):
            opened.pop()

    def replace(found: "re.Match[bytes]") -> bytes:
        if found[1] is None or (name := found[1].decode()) not in values:
            follow(found[0])
            return found[0]
        reference, inside = b"${%s}" % variable(name), opened[-1] if opened else b""
        if inside == b'"' or b"$((" in opened:
            return reference
        return (b"'\"%s\"'" if inside == b"'" else b'"%s"') % reference

    return _TOKEN.sub(replace, line)
