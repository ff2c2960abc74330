"""Reads a job script, normalizes its encoding and line ends, and chooses its interpreter."""

from __future__ import annotations

import os
import re
import sys

from rota.client.submit.directives import Directives
from rota.model import size_limits
from rota.model.errors import Invalid
from rota.model.files import text_encoding


class Script:
    def __init__(self, path: str, content: bytes, *, is_native: bool = True) -> None:
        self.path = path
        self.notes: list[str] = []
        size_limits.SCRIPT.check(len(content), f"the script {path}")
        self.content = self._normalize(content)
        self.interpreter = self._choose_interpreter(is_native)
        self.directives = Directives(path, self.content, is_python=self.is_python)

    @classmethod
    def read(cls, path: str, shown: str, *, is_native: bool = True) -> Script | None:
        """Returns None if the file is a compiled program. Messages call the file `shown`."""
        try:
            with open(path, "rb") as file:
                start = file.read(1024)
                if _is_program(start):
                    return None
                content = start + file.read(size_limits.SCRIPT.maximum)
        except OSError as error:
            if os.access(path, os.X_OK):
                return None
            raise Invalid(f"cannot read {shown}: {error.strerror}") from None
        return cls(shown, content, is_native=is_native)

    @property
    def is_python(self) -> bool:
        return any(os.path.basename(word).startswith("python") for word in self.interpreter)

    def _normalize(self, content: bytes) -> bytes:
        if (recoded := text_encoding.as_utf8(content, self.path)) != content:
            if text_encoding.detect_encoding(content).startswith("utf-8"):
                note = "starts with a byte-order mark; the job's copy has none"
            else:
                note = "is not saved as UTF-8; the job's copy is"
            self.notes.append(f"{self.path} {note}")
            content = recoded

        text = content
        if b"\0" in content:  # With binary data in it, only its first line shows its line ends.
            before_data = content[: content.rfind(b"\n", 0, content.find(b"\0")) + 1]
            text = before_data if content.partition(b"\n")[0].endswith(b"\r") else b""
        cleaned = re.sub(rb"(?<!\r)\r+\n" if b"\n" in text else rb"\r", b"\n", text)
        if cleaned != text:
            self.notes.append(f"{self.path} has Windows or Mac line ends; the job's copy has LF")
        return cleaned + content[len(text) :]

    def _choose_interpreter(self, is_native: bool) -> list[str]:
        first_line = self.content.partition(b"\n")[0]
        if first_line.startswith(b"#!") and first_line[2:].strip():
            # As the kernel does, pass all that follows the program as one argument.
            return [os.fsdecode(word) for word in first_line[2:].strip().split(None, 1)]
        if self.path.endswith(".py") and is_native:
            from shutil import which

            return [os.path.abspath(which("python") or which("python3") or sys.executable)]
        return ["/bin/sh"]


def _is_program(start: bytes) -> bool:
    text = start.decode(text_encoding.detect_encoding(start), "replace")
    return not text.startswith("#!") and (text.startswith("\x7fELF") or "\0" in text)
