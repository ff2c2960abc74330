"""Reading a task's output for a user on another host, with no more rights than the task has."""

from __future__ import annotations

import marshal
import os
import sys

from rota.node.user_identity import ActingAs
from rota.protocol.output_excerpt import excerpt

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rota.node.shepherd.protocol import Identity
    from rota.protocol.output_excerpt import Excerpt

_ENTRY = f"import sys; sys.path.append(sys.argv[1]); from {__name__} import main; main()"
_TIMEOUT = 20.0


def read(identity: Identity | None, path: str, position: int, since: float) -> Excerpt | str:
    """Text says why there is none."""
    if identity is None:
        return _read(path, position, since)
    import subprocess

    root = os.path.normpath(os.path.join(__file__, "../../../.."))
    try:
        done = subprocess.run(
            [sys.executable, "-I", "-S", "-c", _ENTRY, root],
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
        return excerpt(path, position, since)
    except OSError as error:
        return str(error.strerror)


def main() -> None:
    identity, *what = marshal.loads(sys.stdin.buffer.read())
    with ActingAs(identity):
        found = _read(*what)
    sys.stdout.buffer.write(marshal.dumps(found))
