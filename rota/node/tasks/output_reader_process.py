"""Reads a task's output in a process that has no more rights than the task itself."""

import marshal
import sys

from rota.node.python_commands import python_command
from rota.node.user_identity import ActingAs, Identity
from rota.protocol.read_log_chunk import Excerpt, read_excerpt

_TIMEOUT = 20.0


def read(identity: Identity | None, path: str, position: int, since: float) -> Excerpt | str:
    """Returns a part of the file, or an error message."""
    if identity is None:
        return _read(path, position, since)
    import subprocess

    try:
        done = subprocess.run(
            python_command(__name__),
            input=marshal.dumps((identity, path, position, since)),
            capture_output=True,
            timeout=_TIMEOUT,
            check=True,
        )
    except subprocess.SubprocessError:
        return "it could not be read in time"
    found: Excerpt | str = marshal.loads(done.stdout)
    return found


def _read(path: str, position: int, since: float) -> Excerpt | str:
    try:
        return read_excerpt(path, position, since)
    except OSError as error:
        return str(error.strerror)


def main() -> None:
    identity, *arguments = marshal.loads(sys.stdin.buffer.read())
    with ActingAs(identity):
        found = _read(*arguments)
    sys.stdout.buffer.write(marshal.dumps(found))
