"""Gives the Ray of a job on several hosts TLS keys of its own, which last for one attempt.

The first host makes a secret, and sends it to the others through rota, with the command that starts
their nodes. Each host makes its certificate from it, in the task's scratch folder.
"""

import os
import secrets
import sys
from pathlib import Path

from rota.node import ray_tls
from rota.node.kinds.command_process import task_environment
from rota.node.python_commands import python_command

_SECRET = "ROTA_RAY_SECRET"


def local_variables(scratch: str) -> dict[bytes, bytes]:
    """Returns the variables that name this host's files."""
    paths = ray_tls.paths(Path(scratch, ray_tls.FOLDER_NAME))
    return {name.encode(): os.fsencode(path) for name, path in paths.items()}


def make_on_first_host(scratch: str) -> dict[str, str]:
    """Returns the variable with which the other hosts make their keys."""
    secret = secrets.token_hex(32)
    _write(scratch, secret.encode())
    return {_SECRET: secret}


def make_before(words: list[bytes], scratch: str) -> list[bytes]:
    """Returns a command for another host, which makes that host's keys and then runs `words`."""
    return [*map(os.fsencode, [*python_command(__name__), scratch]), *words]


def main() -> None:
    scratch, *words = sys.argv[1:]
    variables = task_environment()
    _write(scratch, variables.pop(_SECRET.encode()))
    os.execve(words[0], words, variables)


def _write(scratch: str, secret: bytes) -> None:
    from rota.node import ray_certificates  # Every starter loads this module, and few need that.

    ray_certificates.write(Path(scratch, ray_tls.FOLDER_NAME), secret)
