"""Lets a command that has done nothing yet leave a command server, and start again on its own."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import IO

is_server = False  # whether this process is a command server


class NeedsOwnProcess(BaseException):
    """The server catches this, and tells its client to run the command."""


def leave_server_if_terminal(file: IO[bytes]) -> None:
    """Call this before reading a file, since a shell's job control does not reach a server."""
    if is_server and file.isatty():
        raise NeedsOwnProcess
