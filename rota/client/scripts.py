"""A job script: its text, its interpreter and its `#ROTA` lines."""

from __future__ import annotations

import os
import re
import sys

from rota.client.options import OPTIONS, flag, merge
from rota.model import bounds, decoding
from rota.model.errors import Invalid, suggestion

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_FOREIGN_PREFIXES = ("#SBATCH", "#PBS")


class Script:
    def __init__(self, path: str, content: bytes, *, is_for_qsub: bool = False) -> None:
        self.path = path
        self.notes: list[str] = []
        bounds.SCRIPT.check(len(content), f"the script {path}")
        self.content = self._cleaned(content)
        self.interpreter = self._interpreter(is_for_qsub)
        self.options = {} if is_for_qsub else self._directives()

    @classmethod
    def read(cls, path: str, shown: str) -> Script | None:
        """None if the file is a compiled program."""
        try:
            with open(path, "rb") as file:
                start = file.read(1024)
                if _is_program(start):
                    return None
                content = start + file.read(bounds.SCRIPT.most)
        except OSError as error:
            if os.access(path, os.X_OK):
                return None
            raise Invalid(f"cannot read {shown}: {error.strerror}") from None
        return cls(shown, content)

    @property
    def is_python(self) -> bool:
        return any(os.path.basename(word).startswith("python") for word in self.interpreter)

    @property
    def has_grid_engine_lines(self) -> bool:
        """Not just any line that starts with `#$`, such as a command that was commented out."""
        return re.search(rb"^#\$[ \t]*-[A-Za-z@]", self.content, re.MULTILINE) is not None

    def _cleaned(self, content: bytes) -> bytes:
        if (recoded := decoding.recode(content, self.path)) != content:
            is_wide = decoding.encoding_of(content) != decoding.UTF_8
            self.notes.append(
                f"{self.path} is not saved as UTF-8; the job's copy is"
                if is_wide
                else f"{self.path} starts with a byte-order mark; the job's copy has none"
            )
            content = recoded

        # Only the first line decides, since a script may carry binary data further down.
        first_line, newline, _ = content.partition(b"\n")
        if first_line.endswith(b"\r") or (not newline and b"\r" in first_line):
            content = content.replace(b"\r\n" if newline else b"\r", b"\n")
            self.notes.append(f"{self.path} has Windows or Mac line ends; the job's copy has LF")
        elif (at := content.find(b"\r\n")) >= 0 and b"\0" not in content:
            line = content.count(b"\n", 0, at) + 1
            self.notes.append(f"{self.path}:{line}: this line has a Windows line end, which stays")
        return content

    def _interpreter(self, is_for_qsub: bool) -> list[str]:
        first_line = self.content.partition(b"\n")[0]
        if first_line.startswith(b"#!") and first_line[2:].strip():
            # Like the kernel: the program, and the rest of the line as one argument.
            return [os.fsdecode(word) for word in first_line[2:].strip().split(None, 1)]
        if self.path.endswith(".py") and not is_for_qsub:
            from shutil import which

            return [os.path.abspath(which("python") or which("python3") or sys.executable)]
        return ["/bin/sh"]

    def _directives(self) -> dict[str, Any]:
        """Read the `#ROTA` lines that stand before the first command."""
        options: dict[str, Any] = {}
        in_header, warned = True, set()
        for number, raw in enumerate(self.content.split(b"\n"), 1):
            line = os.fsdecode(raw).strip()
            if not line.startswith("#"):
                in_header = in_header and not line
                continue

            place, word = f"{self.path}:{number}", line.split()[0]
            if word == "#ROTA" and in_header:
                try:
                    options = merge(options, _read_directive(line.removeprefix(word)))
                except Invalid as error:
                    raise Invalid(f"{place}: {error}") from None
            elif word == "#ROTA":
                self.notes.append(f"{place}: a #ROTA line after the first command has no effect")
            elif in_header and line[1:].lstrip().lower().startswith(("rota --", "rota--")):
                self.notes.append(f'{place}: to have an effect, this line must start with "#ROTA "')
            elif word in _FOREIGN_PREFIXES and word not in warned:
                warned.add(word)
                self.notes.append(f"{place}: {word} lines have no effect; write #ROTA lines")
        return options


def _is_program(start: bytes) -> bool:
    if start.startswith(b"#!") or decoding.encoding_of(start) != decoding.UTF_8:
        return False
    return start.startswith(b"\x7fELF") or b"\0" in start


def _read_directive(text: str) -> dict[str, Any]:
    import shlex

    lexer = shlex.shlex(text.replace("\xa0", " "), posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    names = {flag(name): name for name in OPTIONS}
    options: dict[str, Any] = {}
    try:
        for word in lexer:
            if word.startswith("#"):
                break
            given, equals, value = word.partition("=")
            if given not in names:
                raise Invalid(f'unknown option "{given}"{suggestion(given, names)}')
            option = OPTIONS[names[given]]
            if option.metavar is None and equals:
                raise Invalid(f"{given} takes no value")
            if option.metavar is not None and not equals:
                value = next(lexer, "--")
                if value.startswith("--"):
                    raise Invalid(f"{given} needs a value: {given} {option.metavar}")
            try:
                read = option.read(True if option.metavar is None else value)
            except Invalid as error:
                raise Invalid(f"{given}: {error}") from None
            options = merge(options, {names[given]: read})
    except Invalid:
        raise
    except ValueError as error:
        raise Invalid(str(error).lower()) from None
    return options
