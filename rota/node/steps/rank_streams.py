"""Carries input to the ranks on a host, and their output back."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_LONGEST_LINE = 1 << 20
_CHUNK = 1 << 16


def open_output(path: str, *, appends: bool) -> int:
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | (0 if appends else os.O_TRUNC)
    return os.open(path, flags, 0o666)


class OutputPipe:
    """Passes one stream of a rank on. In whole lines, ranks can share a file without mixing."""

    def __init__(self, write: Callable[[bytes], None], label: bytes, in_whole_lines: bool) -> None:
        self._write, self._label, self._in_whole_lines = write, label, in_whole_lines
        self._partial = b""
        self._is_at_line_start = True

    def add(self, data: bytes) -> None:
        data = self._partial + data
        end = len(data)
        if self._in_whole_lines:
            line_end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1  # A progress bar ends in \r.
            end = line_end if end - line_end < _LONGEST_LINE else end
        self._pass_on(data[:end])
        self._partial = data[end:]

    def close(self) -> None:
        is_mid_line = self._partial or not self._is_at_line_start
        self._pass_on(self._partial + (b"\n" if self._label and is_mid_line else b""))

    def _pass_on(self, data: bytes) -> None:
        if not data:
            return
        if self._label:
            first = self._label if self._is_at_line_start else b""
            data = first + data[:-1].replace(b"\n", b"\n" + self._label) + data[-1:]
        self._is_at_line_start = data.endswith(b"\n")
        self._write(data)


class SharedInput:
    """Gives each rank all of the input at its own pace, so one that reads none holds up no other.

    What some rank has yet to read is kept in a temporary file.
    """

    def __init__(self) -> None:
        self._positions: dict[int, int] = {}  # by the descriptor of a rank's input
        self._file: int | None = None
        self._size = 0
        self._has_ended = False

    def add_reader(self, descriptor: int) -> None:
        os.set_blocking(descriptor, False)
        self._positions[descriptor] = 0

    def add(self, data: bytes) -> None:
        """Empty data ends the input."""
        if not data:
            self._has_ended = True
        elif self._positions:
            if self._file is None:
                import tempfile

                with tempfile.TemporaryFile() as file:
                    self._file = os.dup(file.fileno())
            if not self.waiting:
                self._positions, self._size = dict.fromkeys(self._positions, 0), 0
            while data:
                written = os.pwrite(self._file, data, self._size)
                self._size, data = self._size + written, data[written:]
        for descriptor in list(self._positions):
            self.feed(descriptor)

    @property
    def waiting(self) -> list[int]:
        """Returns the descriptors that have more to be written to them."""
        return [each for each, position in self._positions.items() if position < self._size]

    @property
    def wants_more(self) -> bool:
        return not self._has_ended and self._size in self._positions.values()

    def feed(self, descriptor: int) -> None:
        if (position := self._positions.get(descriptor)) is None:
            return
        try:
            if self._file is not None and position < self._size:
                data = os.pread(self._file, min(_CHUNK, self._size - position), position)
                position = self._positions[descriptor] = position + os.write(descriptor, data)
            is_over = self._has_ended and position == self._size
        except BlockingIOError:
            is_over = False
        except OSError:  # The rank has closed its input.
            is_over = True
        if is_over:
            del self._positions[descriptor]
            os.close(descriptor)
